#include "cpu/codegen/jit.hpp"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "core/fail.hpp"
#include "core/fork_safe_mutex.hpp"
#include "cpu/runtime/address_space.hpp"
#include "cpu/runtime/target.hpp"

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

/// LLVM has locks of its own, so `branch` waits until no thread is in it.
std::shared_lock<std::shared_mutex> enter_llvm() {
  return std::shared_lock(fork_safe_mutex<MachineCode, std::shared_mutex>());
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

struct Object {
  LLVMMemoryBufferRef buffer = nullptr;
  /// By the functions' numbers; empty for those that are not defined.
  std::vector<std::string> symbols;
};

/// Gives the functions names that no other module has.
std::vector<std::string> rename_functions(LLVMModuleRef module) {
  static std::atomic<std::uint64_t> serial = 0;
  std::vector<std::string> symbols;
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function != nullptr;
       function = LLVMGetNextFunction(function)) {
    if (LLVMIsDeclaration(function) != 0) continue;
    std::size_t length = 0;
    const std::size_t number =
        std::stoul(LLVMGetValueName2(function, &length) + std::strlen("kernel"));
    symbols.resize(std::max(symbols.size(), number + 1));
    const std::string& symbol = symbols[number] = fmt::format("fusewise{}", serial++);
    LLVMSetValueName2(function, symbol.data(), symbol.size());
  }
  return symbols;
}

/// LLVM assumes that a module is valid, and may compile any other to wrong code without a word.
/// Checking takes time, so only tests ask for it.
void verify_if_asked(LLVMModuleRef module) {
  const char* variable = std::getenv("FUSEWISE_VERIFY");
  if (variable == nullptr || *variable == '\0') return;
  char* message = nullptr;
  const bool is_invalid = LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0;
  const Owned<char*, LLVMDisposeMessage> owner(message);
  if (is_invalid) fail<Error>("LLVM's verifier refused a kernel: {}", message);
}

/// No optimisation passes run: the source is already vectorised, and they would triple the time.
Object compile_object(const std::string& source) {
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
  verify_if_asked(parsed);

  Object object{.symbols = rename_functions(parsed)};
  check(LLVMTargetMachineEmitToMemoryBuffer(machine.get(), parsed, LLVMObjectFile, &message,
                                            &object.buffer),
        message);
  return object;
}

}  // namespace

MachineCode::MachineCode(const std::string& source) {
  check_memory_to_compile();
  const std::shared_lock inside = enter_llvm();
  const Object object = compile_object(source);

  const std::scoped_lock lock(linker().mutex);
  LLVMOrcLLJITRef jit = linker().jit;
  tracker_.reset(LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit)));
  check(LLVMOrcLLJITAddObjectFileWithRT(jit, tracker_.get(), object.buffer));
  for (const std::string& symbol : object.symbols) {
    LLVMOrcExecutorAddress address = 0;
    if (!symbol.empty()) check(LLVMOrcLLJITLookup(jit, &address, symbol.c_str()));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    functions_.push_back(reinterpret_cast<void*>(address));
  }
}

void MachineCode::Unload::operator()(LLVMOrcResourceTrackerRef tracker) const {
  const std::shared_lock inside = enter_llvm();
  const std::scoped_lock lock(linker().mutex);
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
  LLVMOrcSymbolStringPoolClearDeadEntries(
      LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(linker().jit)));
}

}  // namespace fusewise::host
