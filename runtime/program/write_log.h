#pragma once

#include <cstdint>
#include <vector>

#include "runtime/launch/tensor_view.h"

namespace tkw::program {

/// What the stages so far have written of a tensor that starts without contents.
class WriteLog {
 public:
  enum class Answer : uint8_t { Written, Unsure, Unwritten };

  explicit WriteLog(const TensorView& tensor);

  /// Unless it is `complete`, the stage may have left some of the view's elements as they were.
  void add(const TensorView& view, bool complete);
  /// `Unwritten` if that is surely so of an element that is read. Unless it reads `all`, which those are is not known.
  Answer ask(const TensorView& view, bool all) const;

 private:
  struct Write {
    TensorView view;
    bool complete = false;
  };

  int64_t missing_;  ///< The elements that complete writes have not reached, or more.
  std::vector<Write> writes_;
};

}  // namespace tkw::program
