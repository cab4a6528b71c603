#include "write/stream.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <system_error>

#include "support/interrupt.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// A plain chunk stays in the processor's cache from the read, through the checksum, to the write.
constexpr size_t kChunkBytes = size_t{1} << 19;
// A transposed weight that fits in one chunk is read in order, and only once.
constexpr size_t kScatteredChunkBytes = size_t{32} << 20;
constexpr uint64_t kBytesWorthAThread = uint64_t{4} << 20;

// Each thread takes whole tensors, since a storage's checksum is free only if it is read in order.
// One thread reads while the other writes.
class Streamer {
 public:
  Streamer(const std::vector<PlacedTensor>& tensors, const ByteSink& sink)
      : tensors_(tensors), sink_(sink) {}

  void work(const std::function<void()>& after_chunk) {
    std::vector<std::byte> buffer;
    try {
      for (size_t i = next_++; i < tensors_.size() && !stopped_; i = next_++) {
        copy(tensors_[i], buffer, after_chunk);
      }
    } catch (...) {
      stop();
      throw;
    }
  }

  void stop() { stopped_ = true; }
  uint64_t done() const { return done_; }

 private:
  void copy(const PlacedTensor& placed, std::vector<std::byte>& buffer,
            const std::function<void()>& after_chunk) {
    const Tensor& tensor = placed.tensor;
    const Elements& elements = tensor.elements();
    const size_t item = byte_size(tensor.dtype());
    const size_t chunk = elements.is_scattered() ? kScatteredChunkBytes : kChunkBytes;
    for (uint64_t start = 0; start < tensor.bytes(); start += chunk) {
      if (stopped_) return;
      const size_t length = std::min<uint64_t>(chunk, tensor.bytes() - start);
      const std::byte* bytes = elements.memory();
      if (bytes != nullptr) {
        bytes += start;
      } else {
        if (buffer.size() < length) buffer = std::vector<std::byte>(length);
        tensor.read(static_cast<int64_t>(start / item), static_cast<int64_t>(length / item),
                    buffer.data());
        bytes = buffer.data();
      }
      sink_(placed.offset + start, {reinterpret_cast<const char*>(bytes), length});
      done_ += length;
      after_chunk();
    }
    elements.verify();
  }

  const std::vector<PlacedTensor>& tensors_;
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
