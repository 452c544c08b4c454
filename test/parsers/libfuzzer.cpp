#include <cstddef>
#include <cstdint>

#include "test/parsers/target.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tkw::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
