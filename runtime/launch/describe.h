#pragma once

#include <string>

#include "runtime/launch/binding.h"

namespace tkw {

/// As in the source: `out c: bf16[M, N]`.
std::string describe(const Signature& signature, const Parameter& parameter);

/// In source syntax, with the signature's names.
std::string describe(const Signature& signature, const Formula& formula);

/// The formula and the values of its leaves: `H % HK == 0, where H is 6 and HK is 4`.
std::string describe(const Signature& signature, const Formula& formula, const Binding& binding);

/// As in `g[3]`, or the plain name unless it is a list.
std::string item_name(const Parameter& parameter, int item);
/// For messages about one item.
Signature with_item_names(Signature signature, int item);

/// Gives `check(signature)`. Only if that refuses an argument does it pay for the names, and check again with those.
template <typename Check>
auto check_item(const Signature& signature, int item, const Check& check) {
  try {
    return check(signature);
  } catch (const ArgumentError&) {
    return check(with_item_names(signature, item));
  }
}

/// Throws an `ArgumentError` that blames an argument. `fault` continues "argument 'a' of gemm".
[[noreturn]] void refuse_argument(const Signature& signature, int parameter, std::string_view fault);

/// The same for an argument that is not what its parameter declares. `actual` is as in "has rank 3".
[[noreturn]] void refuse_mismatch(const Signature& signature, int parameter, std::string_view actual);

}  // namespace tkw
