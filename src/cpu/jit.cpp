#include "cpu/jit.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <array>
#include <atomic>
#include <mutex>

#include "core/fail.hpp"
#include "cpu/target.hpp"

namespace fusewise::host {
namespace {

template <auto dispose>
struct Dispose {
  void operator()(auto* handle) const { dispose(handle); }
};

template <class Ref, auto dispose>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, Dispose<dispose>>;

[[noreturn]] void fail_in_llvm(const char* message) { fail<Error>("LLVM failed: {}", message); }

void check(LLVMErrorRef error) {
  if (error == nullptr) return;
  fail_in_llvm(Owned<char*, LLVMDisposeErrorMessage>(LLVMGetErrorMessage(error)).get());
}

void check(LLVMBool failed, char*& message) {
  if (failed != 0) fail_in_llvm(Owned<char*, LLVMDisposeMessage>(message).get());
}

/// Links and unlinks object files. Compiling them needs no lock.
struct Linker {
  std::mutex mutex;
  LLVMOrcLLJITRef jit = nullptr;

  Linker() {
    // This scheduler saves registers by undoing the interleaving that hides a long chain's latency.
    const std::array options{"fusewise", "-enable-misched=false"};
    LLVMParseCommandLineOptions(options.size(), options.data(), "");
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    check(LLVMOrcCreateLLJIT(&jit, nullptr));
  }
};

Linker& linker() {
  static auto& instance = *new Linker;
  return instance;
}

Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> create_machine(const char* triple) {
  LLVMTargetRef architecture = nullptr;
  char* message = nullptr;
  check(LLVMGetTargetFromTriple(triple, &architecture, &message), message);
  return {LLVMCreateTargetMachine(architecture, triple, target().name.c_str(),
                                  target().features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          {}};
}

/// No optimisation passes run: the source is already vectorised, and they would triple the time.
LLVMMemoryBufferRef compile_object(const std::string& source, const std::string& symbol) {
  const char* triple = LLVMOrcLLJITGetTripleString(linker().jit);
  thread_local const auto machine = create_machine(triple);

  const Owned<LLVMContextRef, LLVMContextDispose> context(LLVMContextCreate());
  LLVMModuleRef parsed = nullptr;
  char* message = nullptr;
  check(LLVMParseIRInContext(
            context.get(),
            LLVMCreateMemoryBufferWithMemoryRange(source.c_str(), source.size(), "", 1), &parsed,
            &message),
        message);
  const Owned<LLVMModuleRef, LLVMDisposeModule> module(parsed);
  LLVMSetTarget(parsed, triple);
  LLVMSetValueName2(LLVMGetNamedFunction(parsed, "kernel"), symbol.data(), symbol.size());

  LLVMMemoryBufferRef object = nullptr;
  check(
      LLVMTargetMachineEmitToMemoryBuffer(machine.get(), parsed, LLVMObjectFile, &message, &object),
      message);
  return object;
}

}  // namespace

MachineCode::MachineCode(const std::string& source) {
  static std::atomic<std::uint64_t> serial = 0;
  const std::string symbol = fmt::format("kernel{}", serial++);
  LLVMMemoryBufferRef object = compile_object(source, symbol);

  const std::scoped_lock lock(linker().mutex);
  LLVMOrcLLJITRef jit = linker().jit;
  tracker_.reset(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit)));
  check(LLVMOrcLLJITAddObjectFileWithRT(jit, tracker_.get(), object));
  LLVMOrcExecutorAddress address = 0;
  check(LLVMOrcLLJITLookup(jit, &address, symbol.c_str()));
  function_ = reinterpret_cast<BlockFunction*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void MachineCode::Unload::operator()(LLVMOrcResourceTrackerRef tracker) const {
  const std::scoped_lock lock(linker().mutex);
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
  LLVMOrcSymbolStringPoolClearDeadEntries(
      LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(linker().jit)));
}

}  // namespace fusewise::host
