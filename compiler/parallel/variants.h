#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compiler/source/unit.h"

namespace tkw::parallel {

using source::Callee;

/// Adds to a unit changed copies of its kernels and programs, one for each set of parameters that the change is about.
class Variants {
 public:
  using Parameters = std::set<int>;

  explicit Variants(source::Unit& unit) : unit(unit) {}
  virtual ~Variants() = default;

  Callee of(Callee original, const Parameters& parameters);

 protected:
  virtual void change(ir::Kernel& kernel, const Parameters& parameters) = 0;
  virtual void change(program::Definition& program, const Parameters& parameters) = 0;

  source::Unit& unit;

 private:
  std::map<std::pair<Callee, Parameters>, Callee> made_;
};

/// Calls `visit` on every statement in and under `block`.
void walk(program::Block& block, const std::function<void(program::Statement&)>& visit);

}  // namespace tkw::parallel
