#pragma once

#include <optional>
#include <string>

namespace tkw {

/// The cubin that NVIDIA's `ptxas` makes of a module. Its messages go to standard error.
std::string assemble(const std::string& ptx, const std::string& target);

/// What `ptxas --verbose` says of a module. Without that program, the driver has the same to say if its GPU is of the
/// target; otherwise nothing.
std::optional<std::string> assembler_log(const std::string& target, const std::string& ptx);

}  // namespace tkw
