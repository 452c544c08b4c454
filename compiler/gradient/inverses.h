#pragma once

#include "compiler/gradient/algebra.h"

/// The derivatives of an `Inverse`. A change `e` below the diagonal changes the result `t` by `-t e t`.
namespace tkw::gradient {

ValueId tangent_of_inverse(Algebra& b, const Op& inverse, ValueId tangent);
ValueId gradient_of_inverse(Algebra& b, const Op& inverse, ValueId gradient);

}  // namespace tkw::gradient
