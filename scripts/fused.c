// Normalisation with ReLU, and pooling, in as few passes over memory as they need. See fused.py.
#include <math.h>
#define BLOCK 64
#define WIDEST 128
#define EACH_PART for (long p = 0, at = 0; p < parts; at += widths[p++])
#define EACH_ROW for (long n = start; n < start + BLOCK && n < rows; n++)
#define EACH_CHANNEL _Pragma("omp simd") for (long c = 0; c < width; c++)
#define EACH_BLOCK for (long start = 0; start < rows; start += BLOCK)

void moments(long rows, long parts, long *widths, float **xs, double *sums) {
#pragma omp parallel for reduction(+ : sums[:2 * WIDEST])
  EACH_BLOCK EACH_PART EACH_ROW {
    long width = widths[p];
    float *x = xs[p] + n * width;
    EACH_CHANNEL {
      double value = x[c];
      sums[at + c] += value;
      sums[WIDEST + at + c] += value * value;
    }
  }
}

void normalise(long rows, long parts, long *widths, float **xs, long relu, float *mean,
               float *scale, float *bias, float *ys) {
  float lowest = relu ? 0 : -INFINITY;
#pragma omp parallel for
  EACH_BLOCK EACH_ROW EACH_PART {
    long width = widths[p];
    float *x = xs[p] + n * width, *y = ys + n * WIDEST + at;
    EACH_CHANNEL {
      float value = (x[c] - mean[at + c]) * scale[at + c] + bias[at + c];
      y[c] = value < lowest ? lowest : value;
    }
  }
}

void gradient_moments(long rows, long parts, long *widths, float **xs, long relu, float *mean,
                      float *scale, float *bias, float *gs, double *sums) {
  float lowest = relu ? 0 : -INFINITY;
#pragma omp parallel for reduction(+ : sums[:2 * WIDEST])
  EACH_BLOCK {
    float block[2 * WIDEST] = {0};
    EACH_ROW EACH_PART {
      long width = widths[p];
      float *x = xs[p] + n * width, *g = gs + n * WIDEST + at;
      EACH_CHANNEL {
        float centred = x[c] - mean[at + c], given = g[c];
        float passed = centred * scale[at + c] + bias[at + c] > lowest ? given : 0;
        block[at + c] += passed;
        block[WIDEST + at + c] += passed * centred;
      }
    }
    for (long c = 0; c < 2 * WIDEST; c++) sums[c] += block[c];
  }
}

void input_gradients(long rows, long parts, long *widths, float **xs, long relu, float *mean,
                     float *scale, float *bias, float *gs, float *level, float *slope, float **ds) {
  float lowest = relu ? 0 : -INFINITY;
#pragma omp parallel for
  EACH_BLOCK EACH_ROW EACH_PART {
    long width = widths[p];
    float *x = xs[p] + n * width, *g = gs + n * WIDEST + at, *d = ds[p] + n * width;
    EACH_CHANNEL {
      float centred = x[c] - mean[at + c], given = g[c];
      float passed = centred * scale[at + c] + bias[at + c] > lowest ? given : 0;
      d[c] = (passed - level[at + c] - centred * slope[at + c]) * scale[at + c];
    }
  }
}

static float nothing[WIDEST] = {[0 ... WIDEST - 1] = -INFINITY}, zeros[WIDEST];
#define ROW(of, by, beyond) (t + (by) < 0 || t + (by) >= steps ? beyond : of + (n + (by)) * WIDEST)

void peaks(long rows, long steps, float *xs, float *ys) {
#pragma omp parallel for
  for (long n = 0; n < rows; n++) {
    long t = n % steps, width = WIDEST;
    float *left = ROW(xs, -1, nothing), *x = xs + n * WIDEST, *right = ROW(xs, 1, nothing);
    EACH_CHANNEL {
      float larger = left[c] > x[c] ? left[c] : x[c];
      ys[n * WIDEST + c] = larger > right[c] ? larger : right[c];
    }
  }
}

// A window's gradient goes to the first of its largest values, as in PyTorch.
void peak_gradients(long rows, long steps, float *xs, float *gs, float *ds) {
#pragma omp parallel for
  for (long n = 0; n < rows; n++) {
    long t = n % steps, width = WIDEST;
    float *a = ROW(xs, -2, nothing), *b = ROW(xs, -1, nothing), *x = xs + n * WIDEST;
    float *d = ROW(xs, 1, nothing), *e = ROW(xs, 2, nothing);
    float *left = ROW(gs, -1, zeros), *g = gs + n * WIDEST, *right = ROW(gs, 1, zeros);
    EACH_CHANNEL {
      float v = x[c], l = left[c], m = g[c], r = right[c];
      ds[n * WIDEST + c] = ((v > a[c]) & (v > b[c]) ? l : 0) + ((v > b[c]) & (v >= d[c]) ? m : 0) +
                           ((v >= d[c]) & (v >= e[c]) ? r : 0);
    }
  }
}
