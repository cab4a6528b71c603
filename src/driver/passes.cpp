#include "driver/passes.h"

#include <array>

#include "driver/interface.h"
#include "driver/opaque.h"
#include "driver/precision_passes.h"
#include "legalise/legalise.h"
#include "legalise/narrow.h"
#include "legalise/unsigned_weights.h"
#include "optimise/decoder.h"
#include "optimise/optimise.h"
#include "optimise/pack_heads.h"
#include "targets/target.h"

namespace opcast {
namespace {

void settle_pass(const Compilation& c) { settle_graph(c.graph, c.options, c.diagnostics); }

void optimise_pass(const Compilation& c) {
  if (c.options.optimise) optimise(c.graph, {}, c.diagnostics);
}

void fuse_decoder_pass(const Compilation& c) {
  if (c.options.optimise && c.target.fuses_decoders) fuse_decoder(c.graph, c.diagnostics);
}

void narrow_pass(const Compilation& c) {
  if (c.target.implies_int32())
    narrow_to_int32(c.graph, declared_ranges(c.graph, c.options), c.diagnostics);
  if (c.target.implies_float32()) narrow_to_float32(c.graph, c.diagnostics);
}

void unsigned_weights_pass(const Compilation& c) {
  if (c.target.saturates_int8_products) make_weights_unsigned(c.graph, c.diagnostics);
}

void legalise_pass(const Compilation& c) { legalise(c.graph, c.target, c.opset, c.diagnostics); }

void pack_heads_pass(const Compilation& c) {
  if (c.options.optimise && c.target.takes_packed_heads())
    pack_attention_heads(c.graph, c.diagnostics);
}

void spell_pass(const Compilation& c) {
  spell_for_opset(c.graph, c.target, c.opset);
  verify_legal(c.graph, c.target, c.opset);
}

constexpr auto kPasses = std::to_array<Pass>({
    {.name = "settle", .run = settle_pass, .suits_any_target = true},
    {.name = "widen-floats", .run = widen_floats_pass, .suits_any_target = true},
    {.name = "optimise", .run = optimise_pass, .suits_any_target = true},
    // This is for the weights that came quantised, so it precedes the pass that quantises others.
    {"unsigned-weights", unsigned_weights_pass},
    {"halve-floats", halve_floats_pass},
    {"quantise", quantise_pass},
    {"fuse-decoder", fuse_decoder_pass},
    // Narrowing follows the optimiser, which removes many of the wide values.
    {"narrow", narrow_pass},
    {"legalise", legalise_pass},
    // Only now is it known which Attention nodes stay, and the legaliser knows only four axes.
    {"pack-heads", pack_heads_pass, true},
    {"spell", spell_pass, true},
});

}  // namespace

std::span<const Pass> passes() { return kPasses; }

}  // namespace opcast
