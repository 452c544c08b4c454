#include "tools/tkwc/data/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/module/error.h"
#include "runtime/module/files.h"

namespace tkw::tool {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

void require(bool holds, std::string_view fault) {
  if (!holds) throw Error(std::string(fault));
}

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// What follows `key` in a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  require(found != std::string_view::npos, fmt::format("its header lacks '{}'", key));
  return skip(skip(skip(header.substr(found + key.size()), "'\" "), ":"), " ");
}

template <typename T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

std::string descr_of(Element element) {
  if (element == Element::Bool) return "|b1";
  const int size = storage_bytes(element);
  const char integer = is_unsigned(element) ? 'u' : 'i';
  return fmt::format("{}{}{}", size == 1 ? '|' : '<', is_float(element) ? 'f' : integer, size);
}

}  // namespace

NpyFile::NpyFile(const std::string& path) : NpyFile(path, read_file(path)) {}

NpyFile::NpyFile(const std::string& path, std::string contents) : contents_(std::move(contents)) {
  try {
    require(!contents_.starts_with("PK"), "it is an archive, not a .npy file: write each array with numpy.save");
    require(contents_.starts_with(kMagic), "it is not a .npy file");
    require(contents_.size() >= 12, "it is cut short");
    const int version = static_cast<unsigned char>(contents_[6]);
    require(version >= 1 && version <= 3, fmt::format("version {} of the .npy format is unknown", version));
    const size_t start = version == 1 ? 10 : 12;
    data_ = start + (version == 1 ? load<uint16_t>(&contents_[8]) : load<uint32_t>(&contents_[8]));
    require(data_ <= contents_.size(), "it is cut short");
    parse_header(std::string_view(contents_).substr(start, data_ - start));
    auto bytes = static_cast<double>(size_);
    for (const int64_t extent : shape_) bytes *= static_cast<double>(extent);
    require(bytes <= static_cast<double>(contents_.size() - data_), "it is cut short");
  } catch (const Error& fault) {
    throw Error(fmt::format("cannot read '{}': {}", path, fault.what()));
  }
}

void NpyFile::parse_header(std::string_view header) {
  const std::string_view descr = skip(value_of(header, "descr"), "'\"");
  require(!descr.starts_with('['), "it holds records, not numbers: save one field");
  parse_type(descr.substr(0, descr.find_first_of("'\"")));
  fortran_order_ = value_of(header, "fortran_order").starts_with("True");
  std::string_view shape = value_of(header, "shape");
  require(shape.starts_with('('), "its shape is malformed");
  for (shape = skip(shape, "( "); !shape.starts_with(')'); shape = skip(shape, "L, ")) {
    int64_t extent = 0;
    const auto [end, code] = std::from_chars(shape.data(), shape.data() + shape.size(), extent);
    require(code == std::errc() && extent >= 0, "its shape is malformed");
    require(shape_.size() < kMaxRank, fmt::format("its rank is more than {}", kMaxRank));
    shape_.push_back(extent);
    shape.remove_prefix(end - shape.data());
  }
}

void NpyFile::parse_type(std::string_view descr) {
  static constexpr std::array kTypes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "f16"};
  const std::string type(skip(descr, "<>|="));
  require(!type.starts_with('V') && type != "f1",
          "the .npy format cannot name its type: save bfloat16 and 8-bit floats as float32, which converts exactly");
  require(std::ranges::count(kTypes, type) == 1,
          fmt::format("its type '{}' is not a boolean, an integer or a standard float", descr));
  big_endian_ = descr.starts_with('>');
  kind_ = type[0];
  size_ = std::stoul(type.substr(1));
}

std::vector<int64_t> NpyFile::strides() const {
  std::vector<int64_t> shape = shape_;
  if (fortran_order_) std::ranges::reverse(shape);
  const TensorView dense = TensorView::dense(0, Element::U8, shape);
  std::vector<int64_t> strides(dense.strides.begin(), dense.strides.begin() + dense.rank);
  if (fortran_order_) std::ranges::reverse(strides);
  return strides;
}

Number NpyFile::at(int64_t offset, Element wanted) const {
  std::array<char, 16> bytes{};
  std::memcpy(bytes.data(), &contents_[data_ + (offset * size_)], size_);
  if (big_endian_) std::ranges::reverse(std::span(bytes).first(size_));
  const auto bits = load<uint64_t>(bytes.data());
  if (kind_ == 'i') return static_cast<int64_t>(bits << (64 - (8 * size_))) >> (64 - (8 * size_));
  if (kind_ != 'f') return is_float(wanted) ? Number(static_cast<double>(bits)) : Number(static_cast<int64_t>(bits));
  if (size_ == 16) return static_cast<double>(load<long double>(bytes.data()));
  if (size_ == 2) return decode_float(Element::F16, bits);
  return decode_float(size_ == 4 ? Element::F32 : Element::F64, bits);
}

bool NpyFile::copy_to(HostTensor& tensor) const {
  TensorView file = TensorView::dense(0, Element::U8, shape_);
  std::ranges::copy(strides(), file.strides.begin());
  const Element element = tensor.element();
  for (Cursor from(file), to = tensor.cursor(); to; ++from, ++to) tensor.set(to, at(from.offset(), element));
  for (Cursor from(file), to = tensor.cursor(); to; ++from, ++to) {
    if (tensor.bits(to) != to_bits(element, at(from.offset(), element))) return false;
  }
  return true;
}

std::string to_npy(const HostTensor& tensor) {
  const Element element = tensor.element();
  const bool widened = element == Element::BF16 || (is_float(element) && bits_of(element) == 8);
  const Element saved = widened ? Element::F32 : element;
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr_of(saved),
                                   fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  // The data starts at a multiple of 64, after ten bytes of prelude and a newline.
  header += std::string(63 - ((header.size() + 10) % 64), ' ') + '\n';
  std::string contents(kMagic);
  contents += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  contents += header;
  for (Cursor at = tensor.cursor(); at; ++at) {
    const uint64_t bits = widened ? to_bits(saved, tensor.get(at)) : tensor.bits(at);
    contents.append(reinterpret_cast<const char*>(&bits), storage_bytes(saved));
  }
  return contents;
}

}  // namespace tkw::tool
