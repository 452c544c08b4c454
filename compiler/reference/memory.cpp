#include <bit>
#include <cstddef>
#include <cstring>

#include "compiler/ir/scalar.h"
#include "compiler/reference/frame.h"

namespace tkw::reference {
namespace {

using ir::Opcode;
namespace scalar = ir::scalar;

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of a uint64_t");

/// The elements of a tensor in host memory, by their offsets in units of its strides.
class Storage {
 public:
  Storage(Element element, void* data)
      : element_(element), bytes_(std::max(bits_of(element) / 8, 1)), data_(static_cast<std::byte*>(data)) {}

  Cell load(int64_t offset, bool high_nibble) const {
    const uint64_t bits = unit_at(offset) >> (high_nibble ? 4 : 0) & mask();
    if (is_float(element_)) return cell(scalar::float_of_bits(element_, bits));
    return cell(scalar::to_integer(element_, static_cast<int64_t>(bits)));
  }

  void store(int64_t offset, bool high_nibble, Cell value) const {
    const int shift = high_nibble ? 4 : 0;
    const uint64_t bits = (unit_at(offset) & ~(mask() << shift)) | encoded(value) << shift;
    std::memcpy(data_ + (offset * bytes_), &bits, bytes_);
  }

  uint64_t encoded(Cell value) const {
    return is_float(element_) ? scalar::bits_of_float(element_, value.real) : value.integer & mask();
  }

 private:
  uint64_t mask() const { return ~uint64_t{0} >> (64 - bits_of(element_)); }

  uint64_t unit_at(int64_t offset) const {
    uint64_t bits = 0;
    std::memcpy(&bits, data_ + (offset * bytes_), bytes_);
    return bits;
  }

  Element element_;
  int64_t bytes_;
  std::byte* data_;
};

struct Address {
  int64_t offset = 0;
  bool high_nibble = false;
  bool accessed = false;
};

std::vector<Address> addresses_of(const Frame& frame, const ir::Op& op, const Order& order) {
  const Parameter& tensor = frame.kernel[op.attributes.param];
  const Argument& argument = frame.arguments[op.attributes.param.index];
  const std::vector<Cell> mask = frame.arrange(op.operands[ir::kMaskOperand], order);
  std::vector<Address> addresses(mask.size());
  for (size_t i = 0; i < mask.size(); ++i) addresses[i].accessed = mask[i].integer != 0;
  for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    const std::vector<Cell> indices = frame.arrange(indices_of(op)[axis], order);
    const int64_t extent = frame.extents[tensor.dims[axis]];
    const int packing = bits_of(tensor.element) == 4 && axis + 1 == tensor.dims.size() ? 1 : 0;
    for (size_t i = 0; i < indices.size(); ++i) {
      const int64_t index = indices[i].integer;
      Address& address = addresses[i];
      address.accessed &= index >= 0 && index < extent;
      if (address.accessed) address.offset += (index >> packing) * argument.strides[axis];
      address.high_nibble = (index & packing) != 0;
    }
  }
  return addresses;
}

Cell combine(Opcode combiner, Element element, Cell a, Cell b) {
  if (combiner == ir::kExchange || combiner == ir::kCompareAndSwap) return b;
  return with_type(element,
                   [&]<typename T>(T) { return cell(scalar::compute(combiner, element, a.as<T>(), b.as<T>(), T{})); });
}

}  // namespace

void run_access(Frame& frame, const ir::Op& op) {
  const Element element = frame.kernel[op.attributes.param].element;
  const Storage storage(element, frame.arguments[op.attributes.param.index].data);
  Order order = order_of({span_of(frame.kernel, op)});
  const std::vector<Address> addresses = addresses_of(frame, op, order);
  std::vector<Cell> data = frame.arrange(op.operands[ir::kDataOperand], order);
  const std::vector<Cell> expected =
      compares_and_swaps(op) ? frame.arrange(op.operands.back(), order) : std::vector<Cell>();
  const Cell zero = is_float(element) ? cell(0.0) : cell(int64_t{0});
  for (size_t i = 0; i < data.size(); ++i) {
    const auto [offset, high_nibble, accessed] = addresses[i];
    if (op.code == Opcode::Atomic) {
      const Cell old = accessed ? storage.load(offset, false) : zero;
      if (accessed && (expected.empty() || storage.encoded(expected[i]) == storage.encoded(old)))
        storage.store(offset, false, combine(op.attributes.combiner, element, old, data[i]));
      data[i] = old;
    } else if (accessed && op.code == Opcode::Load) {
      data[i] = storage.load(offset, high_nibble);
    } else if (accessed) {
      storage.store(offset, high_nibble, data[i]);
    }
  }
  if (!op.results.empty()) frame[op.result()] = {std::move(order), std::move(data)};
}

}  // namespace tkw::reference
