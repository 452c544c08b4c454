#include "compiler/driver/record.h"

#include "compiler/support/internal_error.h"
#include "runtime/module/error.h"
#include "test/parsers/target.h"

void tkw::try_input(std::string_view input) {
  Record record;
  try {
    record = parse_record(std::string(input));
  } catch (const Error&) {
    return;
  }
  Record merged;
  for (const Tuned& entry : record.entries) {
    merged.add(entry);
    const Tuned* found = merged.find(entry.subject, entry.extents, entry.gpu);
    ensure(found != nullptr && found->settings == entry.settings, "an entry is found once it is added");
  }
}
