#include "write/stream.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <system_error>
#include <unordered_map>

#include "support/interrupt.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// A plain chunk stays in the processor's cache from the read, through the checksum, to the write.
constexpr size_t kChunkBytes = size_t{1} << 19;
// A transposed weight that fits in one chunk is read in order, and only once.
constexpr size_t kScatteredChunkBytes = size_t{32} << 20;
constexpr uint64_t kBytesWorthAThread = uint64_t{4} << 20;

// Such as a language model's last layer, of which each row is spread over the whole storage.
bool is_wide_transpose(const Tensor& tensor) {
  return tensor.bytes() > kScatteredChunkBytes && is_transposed(tensor) &&
         tensor.shape()[0] <= tensor.shape()[1];
}

using Family = std::vector<const PlacedTensor*>;

// The largest of a family comes first, since reading it leaves the others little to do.
std::vector<Family> in_families(const std::vector<PlacedTensor>& tensors) {
  std::vector<Family> families;
  std::unordered_map<const void*, size_t> places;
  for (const PlacedTensor& placed : tensors) {
    const void* key = placed.tensor.elements().family();
    const size_t place = places.emplace(key ? key : &placed, families.size()).first->second;
    if (place == families.size()) families.emplace_back();
    families[place].push_back(&placed);
  }
  for (Family& family : families) {
    std::ranges::stable_sort(family, std::greater(),
                             [](const PlacedTensor* placed) { return placed->tensor.bytes(); });
  }
  return families;
}

// Each thread takes whole tensors, since a storage's checksum is free only if it is read in order.
// One thread reads while the other writes.
class Streamer {
 public:
  Streamer(const std::vector<PlacedTensor>& tensors, const ByteSink& sink)
      : families_(in_families(tensors)), sink_(sink) {}

  void work(const std::function<void()>& after_chunk) {
    Worker worker{after_chunk};
    try {
      for (size_t i = next_++; i < families_.size() && !stopped_; i = next_++) {
        for (const PlacedTensor* placed : families_[i]) {
          if (is_wide_transpose(placed->tensor)) {
            copy_in_bands(*placed, worker);
          } else {
            copy_in_order(*placed, worker);
          }
          if (!stopped_) placed->tensor.elements().verify();
        }
        families_[i].front()->tensor.elements().release();
      }
    } catch (...) {
      stop();
      throw;
    }
  }

  void stop() { stopped_ = true; }
  uint64_t done() const { return done_; }

 private:
  // Belongs to one thread.
  struct Worker {
    const std::function<void()>& after_chunk;
    std::vector<std::byte> buffer;

    std::string_view fetch(const Tensor& tensor, uint64_t start, size_t length) {
      const size_t item = byte_size(tensor.dtype());
      if (const std::byte* memory = tensor.elements().memory()) {
        return {reinterpret_cast<const char*>(memory + start), length};
      }
      if (buffer.size() < length) buffer = std::vector<std::byte>(length);
      tensor.read(static_cast<int64_t>(start / item), static_cast<int64_t>(length / item),
                  buffer.data());
      return {reinterpret_cast<const char*>(buffer.data()), length};
    }
  };

  void copy_in_order(const PlacedTensor& placed, Worker& worker) {
    const Tensor& tensor = placed.tensor;
    const size_t chunk = tensor.elements().is_scattered() ? kScatteredChunkBytes : kChunkBytes;
    for (uint64_t start = 0; start < tensor.bytes() && !stopped_; start += chunk) {
      const size_t length = std::min<uint64_t>(chunk, tensor.bytes() - start);
      sink_(placed.offset + start, worker.fetch(tensor, start, length));
      done_ += length;
      worker.after_chunk();
    }
  }

  // A band of columns is one stretch of the storage, and a few long pieces of the file.
  void copy_in_bands(const PlacedTensor& placed, Worker& worker) {
    const Tensor& tensor = placed.tensor;
    const size_t item = byte_size(tensor.dtype());
    const auto rows = static_cast<size_t>(tensor.shape()[0]);
    const auto columns = static_cast<size_t>(tensor.shape()[1]);
    const size_t widest = std::max<size_t>(kScatteredChunkBytes / item / rows, 1);
    for (size_t first = 0; first < columns && !stopped_; first += widest) {
      const size_t width = std::min(widest, columns - first);
      const Tensor band =
          tensor.sliced(1, static_cast<int64_t>(first), static_cast<int64_t>(width));
      const std::string_view bytes = worker.fetch(band, 0, band.bytes());
      for (size_t row = 0; row < rows; ++row) {
        sink_(placed.offset + (row * columns + first) * item,
              bytes.substr(row * width * item, width * item));
      }
      done_ += bytes.size();
      worker.after_chunk();
    }
  }

  std::vector<Family> families_;
  const ByteSink& sink_;
  std::atomic<size_t> next_ = 0;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace

void stream_tensors(const std::vector<PlacedTensor>& tensors, const ByteSink& sink,
                    const Progress& progress) {
  uint64_t total = 0;
  for (const PlacedTensor& placed : tensors) total += placed.tensor.bytes();

  Streamer streamer(tensors, sink);
  uint64_t reported = 0;
  const auto report = [&] {
    poll_interrupt();
    const uint64_t done = streamer.done();
    if (!progress || done == reported || (done < total && done - reported < total / 200)) return;
    reported = done;
    progress(done, total);
  };

  std::future<void> second;  // its destructor waits for the thread
  try {
    if (total >= kBytesWorthAThread) {
      second = std::async(std::launch::async, [&] { streamer.work([] {}); });
    }
  } catch (const std::system_error&) {
    second = {};  // The system has no thread to spare, and one is enough.
  }
  try {
    streamer.work(report);
    if (second.valid()) {
      while (second.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) report();
      second.get();
    }
    report();
  } catch (...) {
    streamer.stop();
    throw;
  }
}

}  // namespace opcast
