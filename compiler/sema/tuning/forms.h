#pragma once

/// The algebra by which a value is proved not to depend on where one dimension is cut.
///
/// A value is *free* if it does not. An *atom* is any other value that is the same for all positions of a tile, such
/// as a running maximum. Nothing need be known of an atom if it cancels, as `top` does here:
///
///     p = exp(s - new_top)                              free * exp(-new_top)
///     total = total * exp(top - new_top) + sum(p, N)    past * exp(top - new_top) + a sum of free * exp(-new_top)
///
/// So after any step `total` is a free sum times `exp(-new_top)`, and its quotient with another such sum is free.

#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/kernel.h"

namespace tkw::sema {

/// A number times powers of free values.
struct Weight {
  double number = 1;
  std::map<ir::ValueId, int> powers;

  Weight operator*(const Weight& other) const;
  Weight inverse() const;
};

/// A sum of atoms, each with a weight.
class Shift {
 public:
  Shift() = default;
  explicit Shift(ir::ValueId atom) : terms_{{{atom, {}}, 1.0}} {}

  bool empty() const { return terms_.empty(); }
  std::vector<std::pair<ir::ValueId, Weight>> terms() const;
  /// Those of its atoms and weights.
  DimSet dims(const ir::Kernel& kernel) const;
  /// With each atom replaced. There is no answer if one has no replacement.
  std::optional<Shift> substitute(const std::map<ir::ValueId, Shift>& replacements) const;

  /// Terms cancel if they do to `f32`'s precision, as a literal log₂e does with the true one.
  Shift operator+(const Shift& other) const;
  Shift operator-(const Shift& other) const { return *this + (other * Weight{-1}); }
  Shift operator*(const Weight& weight) const;
  bool operator==(const Shift& other) const { return (*this - other).empty(); }

 private:
  std::map<std::pair<ir::ValueId, std::map<ir::ValueId, int>>, double> terms_;
};

struct Form {
  enum class Kind : uint8_t {
    Free,
    Shifted,  ///< `free + shift`
    Scaled,   ///< `free * exp(shift)`
    Folded,   ///< `past * exp(past_shift)` combined with `terms * exp(shift)`, or just one of those.
    Opaque,   ///< Nothing is known of it.
  };

  Kind kind = Kind::Free;
  Shift shift;
  bool is_bare = false;  ///< Its free part is 0 if it is shifted, and 1 if it is scaled.
  /// If it has terms: the operation that has combined them. They are free, and each position of the tile gives its own.
  std::optional<ir::Opcode> combiner;
  ir::ValueId past;  ///< What the earlier steps left in a `var`.
  Shift past_shift;
  bool is_above_lowest = false;  ///< It is never minus infinity, which would make NaN of a difference with itself.

  bool is(Kind wanted) const { return kind == wanted; }
  bool has_shifts() const { return !shift.empty() || !past_shift.empty(); }
  bool operator==(const Form&) const = default;
};

inline const Form kOpaque = {Form::Kind::Opaque};

/// `kind` is `Shifted` or `Scaled`. With no shift, the result is free.
Form form_with(Form::Kind kind, Shift shift, bool is_bare);
/// Of two values that are free, scaled or folded.
Form product_of(const Form& a, const Form& b);
/// Of two folds.
Form combined(ir::Opcode combiner, const Form& a, const Form& b);
/// Of a value that has one form or the other, by a free condition.
Form either(const Form& a, const Form& b);

}  // namespace tkw::sema
