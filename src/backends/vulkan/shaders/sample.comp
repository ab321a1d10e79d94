// A workgroup draws from a row of logits. TEMPERATURES, TOP_KS and TOP_PS are optional.
#include "ranking.glsl"

Real largest;
float temperature;
Key bound = Key(0);

float mass_at(Index i) {
  const Real logit = load(line, i);
  return logit == -INFINITY ? 0 : logit == largest ? 1 : exp(float(logit - largest) / temperature);
}

float kept_mass(Index i) { return precedes(bound, key_at(i)) ? 0 : mass_at(i); }

const int PARTS = THREADS / SUBGROUP;
shared float parts[PARTS];

// Gives each subgroup `part_length` of a range, and returns the mass of them all.
float weigh_parts(Index begin, Index count, Index part_length) {
  const Index end = min((gl_SubgroupID + 1) * part_length, count);
  float sum = 0;
  for (Index i = gl_SubgroupID * part_length + gl_SubgroupInvocationID; i < end; i += SUBGROUP) {
    sum += kept_mass(begin + i);
  }
  sum = subgroupAdd(sum);
  barrier();
  if (subgroupElect()) parts[gl_SubgroupID] = sum;
  barrier();
  float total = 0;
  for (int part = 0; part < PARTS; ++part) total += parts[part];
  return total;
}

Index part_length_of(Index count) { return quotient(count + PARTS - 1, PARTS); }

// The first index at which the running sum exceeds `fraction` of the whole. Each round goes on in
// one part of the range before.
Index invert_cumulative(float fraction) {
  Index begin = 0;
  float target = 0;
  for (Index count = args.width; count > 1;) {
    const Index part_length = part_length_of(count);
    const float total = weigh_parts(begin, count, part_length);
    if (count == args.width) target = fraction * total;
    int chosen = -1;  // If rounding leaves the target beyond all, the last part with any mass.
    for (int part = 0; part < PARTS; ++part) {
      if (parts[part] == 0) continue;
      if (chosen >= 0) target -= parts[chosen];
      chosen = part;
      if (parts[part] > target) break;
    }
    begin += chosen * part_length;
    count = min(part_length, count - chosen * part_length);
  }
  return begin;
}

void main() {
  const Index row = WORKGROUP;
  temperature = float(args.temperature);
  Index top_k = args.top_k;
  float top_p = float(args.top_p);
#ifdef TEMPERATURES
  temperature = float(load(TEMPERATURES, row));
#endif
#ifdef TOP_KS
  top_k = load_integer(TOP_KS, row);
#endif
#ifdef TOP_PS
  top_p = float(load(TOP_PS, row));
#endif
  if (!(temperature >= 0 && top_k >= 0 && top_p > 0 && top_p <= 1)) {
    report_fault();
    return;
  }

  line = advanced(X, row * args.width);
  Index token = best_index();
  largest = load(line, token);
  if (temperature > 0 && !isinf(largest) && !isnan(largest)) {
    if (top_k > 0) bound = cutoff_for_count(top_k);
    if (top_p < 1) bound = cutoff(bound, 0, top_p * weigh_parts(0, args.width, part_length_of(args.width)));
    token = invert_cumulative(float(load(UNIFORMS, row)));
  }
  if (THREAD == 0) store_bits(TOKENS, row, uint64_t(token));
}
