#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/module/formula.h"
#include "tools/tkwc/data/host_tensor.h"

namespace tkw::tool {

/// An array of real numbers in NumPy's file format, versions 1 to 3.
class NpyFile {
 public:
  /// Throws an `Error` that names the file, if it cannot be read or holds anything else.
  explicit NpyFile(const std::string& path);
  /// The same for a file that has been read.
  NpyFile(const std::string& path, std::string contents);

  const std::vector<int64_t>& shape() const { return shape_; }
  /// In elements. They are those of a transposed view if the file is in Fortran order.
  std::vector<int64_t> strides() const;

  /// A `uint64` may not fit a `Number`, so it is rounded if a float is `wanted`, and otherwise wraps.
  Number at(int64_t offset, Element wanted) const;
  /// `tensor` has the same shape. Gives false if its positions share memory where the file's values differ.
  bool copy_to(HostTensor& tensor) const;

 private:
  void parse_header(std::string_view header);
  void parse_type(std::string_view descr);

  std::string contents_;
  size_t data_ = 0;
  std::vector<int64_t> shape_;
  bool fortran_order_ = false;
  bool big_endian_ = false;
  char kind_ = 'f';
  size_t size_ = 0;
};

/// The contents of a file that holds `tensor`. The floats that NumPy lacks are widened to `float32`.
std::string to_npy(const HostTensor& tensor);

}  // namespace tkw::tool
