// InceptionTime's layers, in as few passes over memory as they need. See fused.py.
// A `map` is two rows, the scale and the shift of each channel. `sums` has a part for each thread.
#include <math.h>
#include <omp.h>
#include <string.h>
#define WIDEST 128

// The four branches, one series at a time so that it stays in the cache. As in fourier.py, but
// steps are counted from a window's middle, so a window splits into an even and an odd half.
enum { STEPS = 1008, HOP = 48, WINDOWS = 21, HALF = 44, EDGE = 20, THIN = 32, OUT = 96 };
enum { PAIRS = 2 * WINDOWS, MIXING = 2 * THIN * OUT };
#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4)));
#define UP_TO(i, n) for (long i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 16") UP_TO(i, n)
#define CHANNELS(n) _Pragma("omp simd") UP_TO(c, n)
#define SCRATCH static __thread __attribute__((aligned(64))) float

// Two places whose memory is fetched while products are computed.
static __thread const float *ahead, *also;

// C = A B, or C += A B, in tiles of `high` rows and `wide` vectors.
static inline __attribute__((always_inline)) void product(
    int high, int wide, int add, long m, long n, long k, const float *a, long a_row, long a_column,
    const float *b, long b_row, float *c, long c_row) {
  const float *next = ahead, *other = also;
  // Narrower vectors come with half as many registers.
  if (LANES == 8) high = m % 6 ? 4 : 6, wide = high == 4 && n % 24 == 0 ? 3 : 2;
  for (long j = 0; j < n; j += LANES * wide)
    for (long i = 0; i < m; i += high) {
      lanes sum[12][6];
      UNROLLED(r, high) UNROLLED(v, wide)
        sum[r][v] = add ? *(lanes *)(c + (i + r) * c_row + j + LANES * v) : (lanes){0};
      _Pragma("GCC unroll 2") UP_TO(p, k) {
        if (LANES == 16) __builtin_prefetch(next += 8, 0, 2), __builtin_prefetch(other += 8, 0, 2);
        UNROLLED(r, high) UNROLLED(v, wide)
          sum[r][v] += a[(i + r) * a_row + p * a_column] * *(lanes *)(b + p * b_row + j + LANES * v);
      }
      UNROLLED(r, high) UNROLLED(v, wide) *(lanes *)(c + (i + r) * c_row + j + LANES * v) = sum[r][v];
    }
  ahead = next, also = other;
}

static float zeros[WIDEST];
SCRATCH spectra[HALF][PAIRS][2 * THIN], mixed[HALF][PAIRS][OUT], even[HALF * OUT], odd[HALF * OUT];
SCRATCH peaks[HOP][WIDEST], by_narrow[STEPS + 2 * EDGE][THIN], by_peaks[HOP + 6][WIDEST];
SCRATCH inputs[HOP + 4][WIDEST], chunk[HOP][WIDEST], by_pooled[STEPS][THIN];

// The ReLU of the mapped steps of one window, with two more on either side, and their peaks.
static void find_inputs(float *xs, float *map, long start) {
  UP_TO(r, HOP + 4) {
    long t = start + r - 2;
    if (t < 0 || t >= STEPS) { CHANNELS(WIDEST) inputs[r][c] = -INFINITY; continue; }
    CHANNELS(WIDEST) {
      float value = xs[t * WIDEST + c] * map[c] + map[WIDEST + c];
      inputs[r][c] = value > 0 ? value : 0;
    }
  }
  UP_TO(r, HOP) CHANNELS(WIDEST) {
    float larger = inputs[r + 1][c] > inputs[r + 2][c] ? inputs[r + 1][c] : inputs[r + 2][c];
    peaks[r][c] = larger > inputs[r + 3][c] ? larger : inputs[r + 3][c];
  }
}

static void add_moments(float *z, double *sum) {
  UP_TO(r, HOP) CHANNELS(WIDEST) {
    double value = z[r * WIDEST + c];
    sum[c] += value;
    sum[WIDEST + c] += value * value;
  }
}

static inline void fold(float *middle, long row, long count, long width) {
  UP_TO(u, count) CHANNELS(width) {
    even[u * width + c] = middle[u * row + c] + middle[(-1 - u) * row + c];
    odd[u * width + c] = middle[u * row + c] - middle[(-1 - u) * row + c];
  }
}

static void analyse(float *narrow, float *cosines, float *sines) {
  UP_TO(w, WINDOWS) {
    fold(narrow + (w * HOP + HALF) * THIN, THIN, HALF, THIN);
    ahead = also = narrow + (w * HOP + 2 * HALF) * THIN;
    float *to = spectra[0][2 * w];
    product(11, 2, 0, HALF, THIN, HALF, cosines, HALF, 1, even, THIN, to, PAIRS * 2 * THIN);
    product(11, 2, 0, HALF, THIN, HALF, sines, HALF, 1, odd, THIN, to + THIN, PAIRS * 2 * THIN);
    UP_TO(f, HALF) CHANNELS(THIN) {
      spectra[f][2 * w + 1][c] = spectra[f][2 * w][THIN + c];
      spectra[f][2 * w + 1][THIN + c] = -spectra[f][2 * w][c];
    }
  }
}

void branches(long count, float *cosines, float *sines, float *xs, float *map, float *bottleneck,
              float *after_max, float *mixing, float *narrows, float *zs, double *sums) {
#pragma omp parallel for schedule(dynamic)
  UP_TO(s, count) {
    float *x = xs + s * STEPS * WIDEST, *z = zs + s * STEPS * WIDEST;
    float *narrow = narrows + s * (STEPS + 2 * EDGE) * THIN, *first = narrow + EDGE * THIN;
    for (long t = 0; t < STEPS; t += HOP) {
      find_inputs(x, map, t);
      ahead = x + (t + HOP) * WIDEST, also = first + (t + HOP) * THIN;
      product(12, 2, 0, HOP, THIN, WIDEST, inputs[2], WIDEST, 1, bottleneck, THIN, first + t * THIN, THIN);
      product(12, 2, 0, HOP, THIN, WIDEST, peaks[0], WIDEST, 1, after_max, THIN, by_pooled[t], THIN);
    }
    UP_TO(t, EDGE) CHANNELS(THIN) {
      narrow[t * THIN + c] = first[c];
      first[(STEPS + t) * THIN + c] = first[(STEPS - 1) * THIN + c];
    }
    analyse(narrow, cosines, sines);
    UP_TO(f, HALF) {
      ahead = mixing + (f + 1) * MIXING, also = mixed[f][0] + PAIRS * OUT;
      product(7, 3, 0, PAIRS, OUT, 2 * THIN, spectra[f][0], 2 * THIN, 1, mixing + f * MIXING, OUT, mixed[f][0], OUT);
    }
    UP_TO(w, WINDOWS) {
      ahead = z + w * HOP * WIDEST, also = ahead + HOP * WIDEST / 2;
      product(8, 3, 0, HOP / 2, OUT, HALF, cosines, HALF, 1, mixed[0][2 * w], PAIRS * OUT, even, OUT);
      product(8, 3, 0, HOP / 2, OUT, HALF, sines, HALF, 1, mixed[0][2 * w + 1], PAIRS * OUT, odd, OUT);
      float *middle = z + (w * HOP + HOP / 2) * WIDEST;
      UP_TO(u, HOP / 2) CHANNELS(OUT) {
        middle[u * WIDEST + c] = even[u * OUT + c] + odd[u * OUT + c];
        middle[(-1 - u) * WIDEST + c] = even[u * OUT + c] - odd[u * OUT + c];
      }
      UP_TO(r, HOP) CHANNELS(THIN) z[(w * HOP + r) * WIDEST + OUT + c] = by_pooled[w * HOP + r][c];
      add_moments(z + w * HOP * WIDEST, sums + omp_get_thread_num() * 2 * WIDEST);
    }
  }
}

// The weights come transposed. Each thread adds to its own row of `sums`.
void branch_gradients(long count, float *cosines, float *sines, float *xs, float *map, float *bottleneck,
                      float *after_max, float *mixing, float *narrows, float *zs, float *gs,
                      float *line, float *ds, float *sums) {
#pragma omp parallel for schedule(dynamic)
  UP_TO(s, count) {
    float *x = xs + s * STEPS * WIDEST, *g = gs + s * STEPS * WIDEST, *d = ds + s * STEPS * WIDEST;
    float *sum = sums + omp_get_thread_num() * (2 * WIDEST + 2 * WIDEST * THIN + HALF * MIXING);
    float *z = zs + s * STEPS * WIDEST, *by_map = sum;
    sum += 2 * WIDEST;
    UP_TO(w, WINDOWS) {
      UP_TO(r, HOP) {
        long at = (w * HOP + r) * WIDEST;
        CHANNELS(WIDEST) chunk[r][c] = g[at + c] + line[c] + 2 * line[WIDEST + c] * z[at + c];
        CHANNELS(THIN) by_pooled[w * HOP + r][c] = chunk[r][OUT + c];
      }
      ahead = g + (w + 1) * HOP * WIDEST, also = z + (w + 1) * HOP * WIDEST;
      fold(chunk[HOP / 2], WIDEST, HOP / 2, OUT);
      product(4, 6, 0, HALF, OUT, HOP / 2, cosines, HALF, 1, even, OUT, mixed[0][2 * w], PAIRS * OUT);
      product(4, 6, 0, HALF, OUT, HOP / 2, sines, HALF, 1, odd, OUT, mixed[0][2 * w + 1], PAIRS * OUT);
    }
    analyse(narrows + s * (STEPS + 2 * EDGE) * THIN, cosines, sines);
    UP_TO(f, HALF) {
      float *by_mixing = sum + 2 * WIDEST * THIN + f * MIXING;
      ahead = mixing + f * MIXING, also = by_mixing + MIXING;
      product(4, 6, 1, 2 * THIN, OUT, PAIRS, spectra[f][0], 1, 2 * THIN, mixed[f][0], OUT, by_mixing, OUT);
      product(6, 4, 0, PAIRS, 2 * THIN, OUT, mixed[f][0], OUT, 1, mixing + f * MIXING, 2 * THIN, spectra[f][0], 2 * THIN);
      UP_TO(w, WINDOWS) CHANNELS(THIN) {
        spectra[f][2 * w][c] -= spectra[f][2 * w + 1][THIN + c];
        spectra[f][2 * w][THIN + c] += spectra[f][2 * w + 1][c];
      }
    }
    memset(by_narrow, 0, sizeof by_narrow);
    UP_TO(w, WINDOWS) {
      ahead = also = x;
      product(11, 2, 0, HALF, THIN, HALF, cosines, HALF, 1, spectra[0][2 * w], PAIRS * 2 * THIN, even, THIN);
      product(11, 2, 0, HALF, THIN, HALF, sines, HALF, 1, spectra[0][2 * w] + THIN, PAIRS * 2 * THIN, odd, THIN);
      UP_TO(u, HALF) CHANNELS(THIN) {
        by_narrow[w * HOP + HALF + u][c] += even[u * THIN + c] + odd[u * THIN + c];
        by_narrow[w * HOP + HALF - 1 - u][c] += even[u * THIN + c] - odd[u * THIN + c];
      }
    }
    UP_TO(t, EDGE) CHANNELS(THIN) {
      by_narrow[EDGE][c] += by_narrow[t][c];
      by_narrow[EDGE + STEPS - 1][c] += by_narrow[EDGE + STEPS + t][c];
    }
    for (long start = 0; start < STEPS; start += HOP) {
      long from = start == 0 ? 0 : start == STEPS - HOP ? start - 6 : start - 3;
      float *by_thin = by_narrow[EDGE + start];
      find_inputs(x, map, start);
      ahead = x + (start + HOP) * WIDEST, also = d + start * WIDEST;
      product(8, 2, 1, WIDEST, THIN, HOP, peaks[0], 1, WIDEST, by_pooled[start], THIN, sum + WIDEST * THIN, THIN);
      product(8, 2, 1, WIDEST, THIN, HOP, inputs[2], 1, WIDEST, by_thin, THIN, sum, THIN);
      product(6, 4, 0, HOP + 6, WIDEST, THIN, by_pooled[from], THIN, 1, after_max, WIDEST, by_peaks[0], WIDEST);
      product(6, 4, 0, HOP, WIDEST, THIN, by_thin, THIN, 1, bottleneck, WIDEST, chunk[0], WIDEST);
      float block[2 * WIDEST] = {0};
      // A window's gradient goes to the first of its largest values, as in PyTorch.
      UP_TO(r, HOP) {
        long t = start + r;
        float *a = inputs[r], *b = inputs[r + 1], *e = inputs[r + 3], *h = inputs[r + 4], *own = by_peaks[t - from];
        float *left = t ? own - WIDEST : zeros, *right = t + 1 < STEPS ? own + WIDEST : zeros;
        CHANNELS(WIDEST) {
          float v = inputs[r + 2][c], l = left[c], m = own[c], n = right[c];
          float total = chunk[r][c] + ((v > a[c]) & (v > b[c]) ? l : 0) +
                        ((v > b[c]) & (v >= e[c]) ? m : 0) + ((v >= e[c]) & (v >= h[c]) ? n : 0);
          total = v > 0 ? total : 0;
          d[t * WIDEST + c] = total * map[c];
          block[c] += total * x[t * WIDEST + c];
          block[WIDEST + c] += total;
        }
      }
      CHANNELS(2 * WIDEST) by_map[c] += block[c];
    }
  }
}

#define EACH_WINDOW _Pragma("omp parallel for schedule(dynamic, 7)") UP_TO(w, rows / HOP)
#define EACH_VALUE for (long at = w * HOP * WIDEST; at < (w + 1) * HOP * WIDEST; at += WIDEST) CHANNELS(WIDEST)

void moments(long rows, float *z, double *sums) {
  EACH_WINDOW add_moments(z + w * HOP * WIDEST, sums + omp_get_thread_num() * 2 * WIDEST);
}

void moment_gradients(long rows, float *z, float *line, float *g) {
  EACH_WINDOW EACH_VALUE g[at + c] += line[c] + 2 * line[WIDEST + c] * z[at + c];
}

// relu(relu(map z) + map s), the end of a residual block.
void join(long rows, float *z, float *s, float *maps, float *y) {
  EACH_WINDOW EACH_VALUE {
    float main = z[at + c] * maps[c] + maps[WIDEST + c];
    float total = (main > 0 ? main : 0) + (s[at + c] * maps[2 * WIDEST + c] + maps[3 * WIDEST + c]);
    y[at + c] = total > 0 ? total : 0;
  }
}

void join_gradients(long rows, float *z, float *s, float *maps, float *g, float *dz, float *ds, double *sums) {
  EACH_WINDOW {
    float block[4 * WIDEST] = {0};
    EACH_VALUE {
      float main = z[at + c] * maps[c] + maps[WIDEST + c], given = g[at + c];
      float total = (main > 0 ? main : 0) + (s[at + c] * maps[2 * WIDEST + c] + maps[3 * WIDEST + c]);
      float outer = total > 0 ? given : 0, inner = main > 0 ? outer : 0;
      dz[at + c] = inner * maps[c], ds[at + c] = outer * maps[2 * WIDEST + c];
      block[c] += inner * z[at + c], block[WIDEST + c] += inner;
      block[2 * WIDEST + c] += outer * s[at + c], block[3 * WIDEST + c] += outer;
    }
    double *sum = sums + omp_get_thread_num() * 4 * WIDEST;
    CHANNELS(4 * WIDEST) sum[c] += block[c];
  }
}
