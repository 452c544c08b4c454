#include "runtime/module/error.h"
#include "runtime/sim/instructions/decode.h"
#include "test/parsers/target.h"

void tkw::try_input(std::string_view input) {
  try {
    const sim::Module module = sim::parse_module(input);
    const sim::ModuleData data = sim::allocate_variables(module);
    for (const sim::Entry& entry : module.entries) sim::decode_entry(module, data, entry);
  } catch (const Error&) {
    return;
  }
}
