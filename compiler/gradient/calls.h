#pragma once

#include <string>
#include <vector>

#include "compiler/gradient/derivative.h"
#include "compiler/gradient/refusal.h"

/// For reading programs, and writing new ones.
namespace tkw::gradient {

Callee add_to(source::Unit& unit, ir::Kernel kernel);
Callee add_to(source::Unit& unit, program::Definition program);

/// Those of the callee. A program may read what it has not yet written of an `out` tensor, which here is `inout`.
std::vector<Parameter> parameters_in_effect(const source::Unit& unit, const program::Call& call);
/// Whether that is so of this parameter.
bool reads_old_values(const source::Unit& unit, const program::Definition& program, int parameter);

/// The parameter that holds a gradient of this one: `grad_x`, or `grad_x_before` for what a written tensor held.
Parameter gradient_of(const Parameter& parameter, Role::Kind kind);
std::string free_name(const Signature& signature, const std::string& wanted);
/// Adds a parameter, under a name near its own that is free. Gives its number.
int add_parameter(Signature& signature, Parameter parameter);
/// Likewise.
int add_dimension(Signature& signature, Dimension dim);

/// Takes a tensor out of a program's parameters, unless a call has it. Gives whether it did.
bool drop_if_unused(program::Definition& program, int parameter);

/// Whether it changes from turn to turn of a loop.
bool has_position(const Formula& formula);
/// A whole parameter of the program, as an argument.
program::Operand operand_for(const Signature& program, int parameter);
std::vector<Formula> extents_of(const Signature& signature, const std::vector<int>& dims);
/// Those of a view, given those of its tensor.
std::vector<Formula> extents_of(const program::View& view, std::vector<Formula> extents);
/// The part of a tensor that has `count` positions of `dim`, from `start` on.
program::Reindex chunk_of(const Signature& program, const Parameter& tensor, DimId dim, const Formula& start,
                          const Formula& count);

/// A new temp of a program that has all its parameters.
program::View declare(program::Definition& program, program::Block& block, const std::string& name, Element element,
                      std::vector<Formula> extents);
program::Statement zeroing(program::View view);
using source::callee_of;
using source::is_fill;

/// The float tensors of a program that its parameters `wrt` may reach.
std::set<int> varied_tensors(const source::Unit& unit, const program::Definition& program, const std::set<int>& wrt);
/// The start of its line.
SourceLoc place_of(const program::Call& call, const Sources& sources);

}  // namespace tkw::gradient
