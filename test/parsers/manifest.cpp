// The input is the manifest's JSON. A fuzzer would never guess its checksum, so that is added here.

#include "runtime/module/manifest.h"

#include <fmt/format.h>

#include "compiler/support/internal_error.h"
#include "runtime/launch/launch.h"
#include "runtime/module/checksum.h"
#include "test/parsers/target.h"

namespace tkw {
namespace {

/// Goes as far towards a launch as is possible without a device.
void plan_launch(const KernelManifest& kernel) {
  const Signature& signature = kernel.signature;
  std::vector<Argument> arguments;
  uint64_t address = 0;
  for (const Parameter& parameter : signature.parameters) {
    address += uint64_t{1} << 40;
    const std::vector<int64_t> shape(parameter.dims.size(), 16);
    if (parameter.is_tensor) {
      arguments.emplace_back(TensorView::dense(address, storage_of(parameter.element), shape));
    } else {
      arguments.push_back(parameter.value ? Argument() : Number(int64_t{1}));
    }
  }
  const Binding binding = bind_arguments(signature, arguments);
  const Variant& variant = choose_variant(kernel, binding);
  launch_shape(variant, binding);
  binding.evaluate_integer(variant.clusters);
}

}  // namespace

void try_input(std::string_view input) {
  std::optional<Manifest> manifest;
  try {
    manifest = read_manifest(fmt::format("// tkw manifest {}\n// tkw checksum {:016x}\n", input, checksum(input)));
    for (const KernelManifest& kernel : manifest->kernels) plan_launch(kernel);
  } catch (const Error&) {
    if (!manifest) return;
  }
  const std::string written = write_manifest(*manifest);
  ensure(write_manifest(read_manifest(written)) == written, "a manifest is read as it was written");
}

}  // namespace tkw
