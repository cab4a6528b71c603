#include "formats/pickle.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_map>
#include <utility>

#include "formats/byte_reader.h"
#include "formats/limits.h"
#include "formats/pickle_calls.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace opcast {
namespace {

using Kind = Pickled::Kind;

// The binary opcodes of protocols 2 to 5, under the names that Python's pickle module gives them.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  ShortBinUnicode = 0x8c,
  BinUnicode8 = 0x8d,
  BinBytes8 = 0x8e,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

[[noreturn]] void damaged(std::string_view sign) {
  throw FormatError(cat("a pickle is damaged: ", sign));
}

// Finds cycles too, as they are infinitely deep.
class DepthCheck {
 public:
  size_t height(const Pickled* value, size_t depth) {
    if (value == nullptr) return 0;
    const auto known = heights_.find(value);
    const size_t below = known == heights_.end() ? 0 : known->second;
    if (depth + below > limits::kNesting) {
      throw FormatError(cat("a pickle is nested past the limit of ", limits::kNesting,
                            " levels, or holds itself"));
    }
    if (known != heights_.end() || (value->items.empty() && value->state == nullptr)) return below;
    size_t tallest = height(value->state, depth + 1);
    for (const auto* children : {&value->items, &value->keys}) {
      for (const Pickled* child : *children) tallest = std::max(tallest, height(child, depth + 1));
    }
    return heights_[value] = tallest + 1;
  }

 private:
  std::unordered_map<const Pickled*, size_t> heights_;
};

class Unpickler {
 public:
  Unpickler(std::string_view bytes, const Archive* archive, std::string_view folder)
      : input_(bytes, "a pickle is damaged: it ends early"),
        archive_(archive),
        folder_(folder),
        copy_allowance_(kCopiesPerByte * bytes.size() + kFreeCopies) {}

  PickledPtr run() {
    for (Opcode opcode = next(); opcode != Opcode::Stop; opcode = next()) {
      if (!push_literal(opcode) && !build_container(opcode) && !call(opcode)) manage(opcode);
    }
    const Pickled* root = pop();
    DepthCheck().height(root, 0);
    return {values_, root};
  }

 private:
  static constexpr uint64_t kMostSteps = 5 * limits::kPickleValues;
  static constexpr uint64_t kCopiesPerByte = 32;
  static constexpr uint64_t kFreeCopies = 1U << 26U;

  Opcode next() {
    if (++steps_ % 4096 == 0) poll_interrupt();
    if (steps_ > kMostSteps) {
      throw FormatError(cat("a pickle is past the limit of ", kMostSteps, " steps"));
    }
    return static_cast<Opcode>(input_.number(1));
  }

  void push(Pickled value) {
    // A call copies its argument, and the memo lets a few bytes ask for that again and again.
    uint64_t cost = value.text.size() + sizeof(void*) * (value.items.size() + value.keys.size());
    if (value.tensor) cost += 2 * sizeof(double) * value.tensor->quantization.scales.size();
    if (values_->size() == limits::kPickleValues || cost > copy_allowance_) {
      throw FormatError(cat("a pickle is past the limit of ", limits::kPickleValues,
                            " values, or copies them too often"));
    }
    copy_allowance_ -= cost;
    stack_.push_back(&values_->emplace_back(std::move(value)));
  }

  Pickled* top() {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) damaged("its stack is empty");
    return stack_.back();
  }

  Pickled* pop() {
    Pickled* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const Pickled*> pop_many(size_t count) {
    std::vector<const Pickled*> items(count);
    while (count-- > 0) items[count] = pop();
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty()) damaged("a mark is missing");
    std::vector<const Pickled*> items = pop_many(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void push_int(int64_t value) { push({.kind = Kind::Int, .integer = value}); }

  void push_signed(size_t width) {
    if (width > sizeof(int64_t)) {
      input_.bytes(width);
      push({.kind = Kind::Object, .text = "an integer of more than 64 bits"});
      return;
    }
    const size_t unused = width == 0 ? 0 : 64 - 8 * width;
    push_int(static_cast<int64_t>(input_.number(width) << unused) >> unused);
  }

  void push_float() {
    uint64_t bits = 0;  // the one big-endian field
    for (size_t i = 0; i < sizeof bits; ++i) bits = bits << 8U | input_.number(1);
    push({.kind = Kind::Float, .real = std::bit_cast<double>(bits)});
  }

  void push_string(size_t length_width) {
    push({.kind = Kind::String, .text = std::string(input_.bytes(input_.number(length_width)))});
  }

  bool push_literal(Opcode opcode) {
    switch (opcode) {
      case Opcode::None:
        push({});
        break;
      case Opcode::NewTrue:
        push({.kind = Kind::Bool, .integer = 1});
        break;
      case Opcode::NewFalse:
        push({.kind = Kind::Bool});
        break;
      case Opcode::BinInt:
        push_signed(4);
        break;
      case Opcode::BinInt1:
        push_int(static_cast<int64_t>(input_.number(1)));
        break;
      case Opcode::BinInt2:
        push_int(static_cast<int64_t>(input_.number(2)));
        break;
      case Opcode::Long1:
        push_signed(input_.number(1));
        break;
      case Opcode::BinFloat:
        push_float();
        break;
      case Opcode::ShortBinUnicode:
      case Opcode::ShortBinBytes:
      case Opcode::ShortBinString:
        push_string(1);
        break;
      case Opcode::BinUnicode:
      case Opcode::BinBytes:
      case Opcode::BinString:
        push_string(4);
        break;
      case Opcode::BinUnicode8:
      case Opcode::BinBytes8:
        push_string(8);
        break;
      default:
        return false;
    }
    return true;
  }

  void append(const std::vector<const Pickled*>& items) {
    Pickled& list = *top();
    if (list.kind != Kind::List && list.kind != Kind::Object) damaged("it appends to no list");
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_items(const std::vector<const Pickled*>& pairs) {
    Pickled& dict = *top();
    if (dict.kind == Kind::Object) return;  // a subclass of dict, which no reader looks into
    if (dict.kind != Kind::Dict || pairs.size() % 2 != 0) damaged("it sets an item of no dict");
    for (size_t i = 0; i < pairs.size(); i += 2) {
      dict.keys.push_back(pairs[i]);
      dict.items.push_back(pairs[i + 1]);
    }
  }

  bool build_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::EmptyTuple:
        push({.kind = Kind::Tuple});
        break;
      case Opcode::Tuple1:
        push({.kind = Kind::Tuple, .items = pop_many(1)});
        break;
      case Opcode::Tuple2:
        push({.kind = Kind::Tuple, .items = pop_many(2)});
        break;
      case Opcode::Tuple3:
        push({.kind = Kind::Tuple, .items = pop_many(3)});
        break;
      case Opcode::Tuple:
      case Opcode::FrozenSet:
        push({.kind = Kind::Tuple, .items = pop_to_mark()});
        break;
      case Opcode::EmptyList:
      case Opcode::EmptySet:
        push({.kind = Kind::List});
        break;
      case Opcode::Append:
        append(pop_many(1));
        break;
      case Opcode::Appends:
      case Opcode::AddItems:
        append(pop_to_mark());
        break;
      case Opcode::EmptyDict:
        push({.kind = Kind::Dict});
        break;
      case Opcode::SetItem:
        set_items(pop_many(2));
        break;
      case Opcode::SetItems:
        set_items(pop_to_mark());
        break;
      default:
        return false;
    }
    return true;
  }

  std::string_view line() {
    const std::string_view text = input_.bytes(input_.rest().find('\n'));
    input_.bytes(1);
    return text;
  }

  bool call(Opcode opcode) {
    switch (opcode) {
      case Opcode::Global: {
        const std::string_view module = line();
        push(pickled_global(cat(module, ".", line())));
        break;
      }
      case Opcode::StackGlobal: {
        const auto parts = pop_many(2);
        push(pickled_global(cat(parts[0]->text, ".", parts[1]->text)));
        break;
      }
      case Opcode::Reduce:
      case Opcode::NewObj: {
        const auto parts = pop_many(2);
        push(pickled_call(*parts[0], *parts[1]));
        break;
      }
      case Opcode::Build: {
        // The attributes of anything else, such as a state_dict's _metadata, do not matter.
        const Pickled* state = pop();
        if (top()->kind == Kind::Object) top()->state = state;
        break;
      }
      case Opcode::BinPersId:
        push(pickled_storage(*pop(), archive_, folder_));
        break;
      default:
        return false;
    }
    return true;
  }

  void remember(uint64_t key) {
    if (memo_.size() > limits::kPickleValues) damaged("its memo is too large");
    memo_[key] = top();
  }

  void recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) damaged("it refers to a value that it never stored");
    if (stack_.size() > limits::kPickleValues) damaged("its stack is too deep");
    stack_.push_back(found->second);
  }

  void manage(Opcode opcode) {
    switch (opcode) {
      case Opcode::Proto:
        input_.bytes(1);
        break;
      case Opcode::Frame:
        input_.bytes(8);
        break;
      case Opcode::Mark:
        if (marks_.size() > limits::kPickleValues) damaged("its stack is too deep");
        marks_.push_back(stack_.size());
        break;
      case Opcode::Pop:
        pop();
        break;
      case Opcode::PopMark:
        pop_to_mark();
        break;
      case Opcode::BinPut:
        remember(input_.number(1));
        break;
      case Opcode::LongBinPut:
        remember(input_.number(4));
        break;
      case Opcode::Memoize:
        remember(memo_.size());
        break;
      case Opcode::BinGet:
        recall(input_.number(1));
        break;
      case Opcode::LongBinGet:
        recall(input_.number(4));
        break;
      default:
        damaged(
            cat("it has the opcode ", static_cast<int>(opcode), ", which PyTorch never writes"));
    }
  }

  ByteReader input_;
  const Archive* archive_;
  std::string_view folder_;
  uint64_t copy_allowance_;
  uint64_t steps_ = 0;
  std::shared_ptr<std::deque<Pickled>> values_ = std::make_shared<std::deque<Pickled>>();
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Pickled*> memo_;
};

}  // namespace

const Pickled* Pickled::find(std::string_view key) const {
  for (size_t i = keys.size(); i-- > 0;) {
    if (keys[i]->kind == Kind::String && keys[i]->text == key) return items[i];
  }
  return nullptr;
}

PickledPtr read_pickle(const Archive& archive, std::string_view name,
                       std::string_view storage_folder) {
  const std::string bytes = archive.read(name);
  return Unpickler(bytes, &archive, storage_folder).run();
}

PickledPtr parse_pickle(std::string_view bytes) { return Unpickler(bytes, nullptr, {}).run(); }

}  // namespace opcast
