#include "tools/tkwc/data/npy.h"

#include "compiler/support/internal_error.h"
#include "runtime/module/error.h"
#include "test/parsers/target.h"

void tkw::try_input(std::string_view input) {
  std::optional<tool::NpyFile> file;
  try {
    file.emplace("input.npy", std::string(input));
  } catch (const Error&) {
    return;
  }
  for (const Element element : {Element::Bool, Element::U8, Element::I64, Element::F16, Element::F64}) {
    tool::HostTensor tensor({.element = element}, file->shape(), {});
    ensure(file->copy_to(tensor), "a dense tensor holds any file");
    const tool::NpyFile saved("output.npy", to_npy(tensor));
    ensure(saved.shape() == file->shape(), "a saved tensor keeps its shape");
  }
}
