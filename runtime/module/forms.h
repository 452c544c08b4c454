#pragma once

#include <string>
#include <string_view>
#include <vector>

/// A kernel or a program with optional tensors has a *form* for each set of them that a launch may leave out. A form is
/// an ordinary kernel or program that lacks those parameters, named as in "linear without bias, scale". The one with
/// all of them has the plain name, and comes first.
namespace tkw {

/// `absent` is in the order of the parameters.
std::string form_name(std::string_view name, const std::vector<std::string>& absent);

/// The two parts of such a name.
std::string plain_name(std::string_view form);
std::vector<std::string> absent_from(std::string_view form);

inline bool is_form(std::string_view name) { return plain_name(name) != name; }

/// With `filler` between its words, so that it is an identifier.
std::string as_identifier(std::string_view form, char filler);

}  // namespace tkw
