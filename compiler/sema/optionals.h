#pragma once

#include <set>
#include <string>
#include <vector>

#include "compiler/sema/context.h"

/// Optional tensors. Each set of them that is left out makes a form of the kernel or program, which is checked by
/// itself: see runtime/module/forms.h.
namespace tkw::sema {

/// Whether it is a tensor that is declared `= none`.
bool is_optional(const syntax::Param& param);

/// `source` without the `absent` tensors. It needs all the others.
syntax::Kernel without(syntax::Kernel source, const std::set<std::string>& absent);

/// The forms that launches can ask for, given what `-D` settles. The first has every tensor, and is the only one to be
/// differentiated. There is none after an error.
std::vector<syntax::Kernel> forms_of(Session& session, const syntax::Kernel& source);

/// Gives the extent 0 to each dimension that only absent tensors have.
void empty_absent_dims(Context& context, const syntax::Kernel& source);

}  // namespace tkw::sema
