#include <dlpack/dlpack.h>

#include <fusewise/dlpack.hpp>

#include "support/testing.hpp"

// The installed dlpack.h may predate versioned tensors. The Python tests exchange those.

namespace fusewise::test {
namespace {

/// Six floats as another library would describe them.
struct Producer {
  std::vector<float> elements = {0, 1, 2, 3, 4, 5};
  std::vector<std::int64_t> shape = {2, 3};
  int releases = 0;
  DLManagedTensor managed = {
      .dl_tensor = {elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0},
      .manager_ctx = this,
      .deleter = [](DLManagedTensor* self) {
        ++static_cast<Producer*>(self->manager_ctx)->releases;
      }};
};

TEST(DLPack, ImportsRowMajorWithoutStrides) {
  Producer producer;
  const Tensor tensor = wrap_dlpack(producer.managed.dl_tensor);
  EXPECT_EQ(tensor.data(), producer.elements.data());
  EXPECT_EQ(tensor.strides(), (Strides{3, 1}));
  EXPECT_EQ(tensor.dtype(), float32);
}

TEST(DLPack, ImportsNegativeStridesAndAByteOffset) {
  Producer producer;
  std::vector<std::int64_t> strides = {-3, -1};
  producer.managed.dl_tensor.strides = strides.data();
  producer.managed.dl_tensor.byte_offset = 5 * sizeof(float);
  EXPECT_THAT(values(from_dlpack(&producer.managed)), ElementsAre(5, 4, 3, 2, 1, 0));
}

SUITE_ON_EACH_DEVICE(DLPackImport);

TEST_P(DLPackImport, ReadsNegativeStridesAndAByteOffsetAndKeepsReadOnly) {
  const Tensor memory = counting({6});
  std::vector<std::int64_t> shape = {2, 3}, strides = {-3, -1};
  const DLDevice place{device() == cpu() ? kDLCPU : kDLCUDA, 0};
  const DLTensor described{memory.mutable_data(), place,        2,
                           {kDLFloat, 32, 1},     shape.data(), strides.data(),
                           5 * sizeof(float)};
  const Tensor x = wrap_dlpack(described, {.read_only = true});
  EXPECT_EQ(x.device(), device());
  EXPECT_ERROR(eval(x + 1, {.out = x}), ValueError, "read-only");
  EXPECT_THAT(values(x), ElementsAre(5, 4, 3, 2, 1, 0));
}

TEST(DLPack, CallsTheDeleterOnceAfterTheLastUse) {
  Producer producer;
  {
    const Expr doubled = from_dlpack(&producer.managed) * 2;
    EXPECT_THAT(values(doubled), ElementsAre(0, 2, 4, 6, 8, 10));
    EXPECT_EQ(producer.releases, 0);
  }
  EXPECT_EQ(producer.releases, 1);
}

TEST(DLPack, LeavesARefusedTensorWithTheCaller) {
  Producer producer;
  DLTensor& described = producer.managed.dl_tensor;
  described.dtype.lanes = 4;
  EXPECT_ERROR(from_dlpack(&producer.managed), TypeError, "4 lanes");
  described.dtype.lanes = 1;
  described.device.device_type = kDLMetal;
  EXPECT_ERROR(from_dlpack(&producer.managed), ValueError, "device type 8");
  described.device.device_type = kDLCPU;
  producer.shape[0] = -2;
  EXPECT_ERROR(from_dlpack(&producer.managed), ValueError, "-2");
  EXPECT_EQ(producer.releases, 0);
}

TEST(DLPack, ExportsAViewThatKeepsItsMemoryAlive) {
  Producer producer;
  auto* exported = to_dlpack<DLManagedTensor>(matrix_transpose(from_dlpack(&producer.managed)));
  const DLTensor& described = exported->dl_tensor;
  EXPECT_EQ(described.data, producer.elements.data());
  EXPECT_EQ(described.device.device_type, kDLCPU);
  EXPECT_EQ(described.dtype.code, kDLFloat);
  EXPECT_EQ(described.dtype.bits, 32);
  EXPECT_THAT(std::vector(described.shape, described.shape + described.ndim), ElementsAre(3, 2));
  EXPECT_THAT(std::vector(described.strides, described.strides + 2), ElementsAre(1, 3));
  EXPECT_EQ(producer.releases, 0);
  exported->deleter(exported);
  EXPECT_EQ(producer.releases, 1);
}

TEST(DLPack, EveryDTypeSurvivesARoundTrip) {
  for (const DType dtype : all_dtypes()) {
    EXPECT_EQ(from_dlpack(to_dlpack<DLManagedTensor>(empty({2}, dtype))).dtype(), dtype);
  }
}

TEST(DLPack, RefusesWhatTheStructCannotDescribe) {
  const float constant = 1;
  EXPECT_ERROR(to_dlpack<DLManagedTensor>(wrap(&constant, {1}, float32)), ValueError, "read-only");
  EXPECT_ERROR(to_dlpack<DLManagedTensor>(slice(empty({4}, int4), 0, {1})), ValueError, "byte");
}

}  // namespace
}  // namespace fusewise::test
