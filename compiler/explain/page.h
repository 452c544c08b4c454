#pragma once

#include <string>

#include "compiler/explain/markup.h"

namespace tkw::explain {

/// A whole document, with its style and script.
std::string page(const Markup& title, const Markup& body);

}  // namespace tkw::explain
