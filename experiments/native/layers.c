// The slim ResNet's layers and their gradients. An array is (height, width, channels) of vectors,
// with an image in each lane, so the code reads as if for one image.
#include <math.h>

#define LANES 16
#define WIDTH 11     // every layer's channels are a multiple of this
#define CHANNELS 88  // and at most this
#define STRIP 12     // the most tiles or pixels at a time, which then stay in the cache
#define TILES (channels <= 22 ? 2 : channels <= 44 ? 6 : 10)
#define PLANE (TILES * channels + 1)  // odd, so that the planes fall on different cache sets
#define PREFETCH(at, channels) __builtin_prefetch((at) + 8 * (channels), 0, 2)  // 8 pixels on
#define EACH(i, n) for (int i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 16") EACH(i, n)

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int Mask __attribute__((vector_size(4 * LANES)));

static Vector zeros[CHANNELS];
static _Thread_local Vector sink[CHANNELS];
static _Thread_local Vector inputs[36 * STRIP * CHANNELS], outputs[36 * STRIP * CHANNELS];

static int least(int a, int b) { return a < b ? a : b; }

static Vector *pixel(Vector *image, int side, int channels, int row, int column, Vector *outside) {
    int inside = 0 <= row && row < side && 0 <= column && column < side;
    return inside ? image + (row * side + column) * channels : outside;
}

// y = x @ weights, which are (old, new).
static void multiply(int rows, int old, int new, const Vector *x, const float *weights, Vector *y) {
    for (int row = 0; row < rows; row += 2)
        for (int first = 0; first < new; first += WIDTH) {
            Vector sums[2][WIDTH] = {0};
            EACH(i, old)
                UNROLLED(o, WIDTH)
                    UNROLLED(r, 2)
                        sums[r][o] += x[(row + r) * old + i] * weights[i * new + first + o];
            UNROLLED(r, 2)
                UNROLLED(o, WIDTH) y[(row + r) * new + first + o] = sums[r][o];
        }
}

static inline Vector add_neighbours(Vector a, Vector b) {
    const Mask even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
}

// total += xᵀ @ y, summed over the images too, in blocks of 4×4. Returns the end of the blocks.
static Vector *add_outer(int rows, int old, int new, const Vector *x, const Vector *y,
                         Vector *total) {
    for (int i = 0; i < old; i += 4)
        for (int o = 0; o < new; o += 4) {
            Vector sums[16] = {0};
            EACH(row, rows)
                UNROLLED(k, 16) sums[k] += x[row * old + i + k / 4] * y[row * new + o + k % 4];
            UNROLLED(level, 4)
                UNROLLED(k, 8 >> level) sums[k] = add_neighbours(sums[2 * k], sums[2 * k + 1]);
            *total++ += sums[0];
        }
    return total;
}

// Winograd's F(4×4, 3×3) along one axis (Lavin and Gray, 2016): Bᵀ, Aᵀ and A.
static inline void spread_input(const Vector *x, Vector *y, int step) {
    Vector a = x[4] - 4 * x[2], b = x[3] - 4 * x[1], c = x[4] - x[2], d = x[3] - x[1];
    y[0] = 4 * x[0] - 5 * x[2] + x[4], y[step] = a + b, y[2 * step] = a - b;
    y[3 * step] = c + 2 * d, y[4 * step] = c - 2 * d, y[5 * step] = 4 * x[1] - 5 * x[3] + x[5];
}

static inline void gather_output(const Vector *x, int step, Vector *y) {
    Vector a = x[step] + x[2 * step], b = x[step] - x[2 * step];
    Vector c = x[3 * step] + x[4 * step], d = x[3 * step] - x[4 * step];
    y[0] = x[0] + a + c, y[1] = b + 2 * d, y[2] = a + 4 * c, y[3] = b + 8 * d + x[5 * step];
}

static inline void spread_output(const Vector *x, Vector *y, int step) {
    Vector a = x[0] + x[2], b = x[1] + x[3], c = x[0] + 4 * x[2], d = 2 * x[1] + 8 * x[3];
    y[0] = x[0], y[step] = a + b, y[2 * step] = a - b;
    y[3 * step] = c + d, y[4 * step] = c - d, y[5 * step] = x[3];
}

// Tiles of 4×4 outputs, or of the 6×6 inputs around them, as 36 planes of (tiles, channels).
static inline __attribute__((always_inline)) void spread(int size, Vector *image, int side,
                                                         int channels, int first, int count,
                                                         Vector *planes) {
    int across = (side + 3) / 4, halo = (size - 4) / 2;
    EACH(t, count) {
        int top = (first + t) / across * 4 - halo, left = (first + t) % across * 4 - halo;
        const Vector *at[6][6];
        EACH(i, size)
            EACH(j, size) at[i][j] = pixel(image, side, channels, top + i, left + j, zeros);
        EACH(c, channels) {
            Vector line[6], half[6][6];
            UNROLLED(i, 4)
                UNROLLED(j, 4) PREFETCH(at[size - 4 + i][size - 4 + j] + c, channels);
            UNROLLED(j, size) {
                UNROLLED(i, size) line[i] = at[i][j][c];
                (halo ? spread_input : spread_output)(line, &half[0][j], 6);
            }
            UNROLLED(i, 6)
                (halo ? spread_input : spread_output)(
                    half[i], planes + 6 * i * PLANE + t * channels + c, PLANE);
        }
    }
}

// A 3×3 convolution at stride 1 that keeps the channels. Weights are (36, channels, channels).
void winograd(int side, int channels, int add, Vector *x, const float *weights, Vector *y) {
    int across = (side + 3) / 4, tiles = across * across;
    for (int first = 0; first < tiles; first += TILES) {
        int count = least(TILES, tiles - first);
        spread(6, x, side, channels, first, count, inputs);
        EACH(p, 36)
            multiply(count, channels, channels, inputs + p * PLANE,
                     weights + p * channels * channels, outputs + p * PLANE);
        EACH(t, count) {
            int top = (first + t) / across * 4, left = (first + t) % across * 4;
            Vector *at[4][4];
            EACH(i, 4)
                EACH(j, 4) at[i][j] = pixel(y, side, channels, top + i, left + j, sink);
            EACH(c, channels) {
                Vector line[4], half[6][4];
                UNROLLED(i, 4)
                    UNROLLED(j, 4) PREFETCH(at[i][j] + c, channels);
                UNROLLED(i, 6)
                    gather_output(outputs + 6 * i * PLANE + t * channels + c, PLANE, half[i]);
                UNROLLED(j, 4) {
                    gather_output(&half[0][j], 4, line);
                    UNROLLED(i, 4) at[i][j][c] = add ? at[i][j][c] + line[i] : line[i];
                }
            }
        }
    }
}

void winograd_weight_gradient(int side, int channels, Vector *x, Vector *dy, Vector *total) {
    int across = (side + 3) / 4, tiles = across * across;
    for (int first = 0; first < tiles; first += TILES) {
        int count = least(TILES, tiles - first);
        spread(6, x, side, channels, first, count, inputs);
        spread(4, dy, side, channels, first, count, outputs);
        Vector *next = total;
        EACH(p, 36)
            next =
                add_outer(count, channels, channels, inputs + p * PLANE, outputs + p * PLANE, next);
    }
}

// Copies the patches of some output pixels into `inputs`, or adds them back to the image.
static void patches(int back, Vector *x, int side, int old, int size, int stride, int first,
                    int count) {
    int across = (side + stride - 1) / stride;
    Vector *patch = inputs;
    EACH(t, count)
        EACH(i, size)
            EACH(j, size) {
                int row = (first + t) / across * stride + i - size / 2;
                int column = (first + t) % across * stride + j - size / 2;
                Vector *at = pixel(x, side, old, row, column, back ? sink : zeros);
                EACH(c, old) PREFETCH(at + c, old);
                if (back)
                    EACH(c, old) at[c] += patch[c];
                else
                    EACH(c, old) patch[c] = at[c];
                patch += old;
            }
}

// Any other convolution. Weights are (size × size × old, new), and y has a pixel to spare.
void direct(int side, int old, int new, int size, int stride, Vector *x, float *weights,
            Vector *y) {
    int across = (side + stride - 1) / stride, pixels = across * across;
    for (int first = 0; first < pixels; first += STRIP) {
        int count = least(STRIP, pixels - first);
        patches(0, x, side, old, size, stride, first, count);
        multiply(count, size * size * old, new, inputs, weights, y + first * new);
    }
}

// Adds to the weights' gradient, and to dx unless that is null.
void direct_gradient(int side, int old, int new, int size, int stride, Vector *x, float *transposed,
                     Vector *dy, Vector *dx, Vector *total) {
    int across = (side + stride - 1) / stride, pixels = across * across;
    for (int first = 0; first < pixels; first += STRIP) {
        int count = least(STRIP, pixels - first);
        patches(0, x, side, old, size, stride, first, count);
        add_outer(count, size * size * old, new, inputs, dy + first * new, total);
        if (!dx) continue;
        multiply(count, new, size * size * old, dy + first * new, transposed, inputs);
        patches(1, dx, side, old, size, stride, first, count);
    }
}

// out = instance norm of y, plus skip unless that is null, through a ReLU if asked.
// `moments` gets the means, and then the inverse standard deviations.
void normalise(int pixels, int channels, int relu, Vector *y, float *scale, float *offset,
               Vector *skip, Vector *moments, Vector *out) {
    Vector gain[CHANNELS], shift[CHANNELS], sum[CHANNELS] = {0}, square[CHANNELS] = {0};
    EACH(p, pixels)
        EACH(c, channels) {
            Vector value = y[p * channels + c];
            sum[c] += value, square[c] += value * value;
        }
    EACH(c, channels) {
        Vector mean = sum[c] / (float)pixels, variance = square[c] / (float)pixels - mean * mean;
        EACH(l, LANES)
            moments[channels + c][l] = 1 / sqrtf((variance[l] > 0 ? variance[l] : 0) + 1e-5f);
        moments[c] = mean, gain[c] = moments[channels + c] * scale[c];
        shift[c] = offset[c] - mean * gain[c];
    }
    EACH(p, pixels)
        EACH(c, channels) {
            Vector value = y[p * channels + c] * gain[c] + shift[c];
            if (skip) value += skip[p * channels + c];
            out[p * channels + c] = relu ? (Vector)((Mask)value & ~(value <= 0)) : value;
        }
}

// From out's gradient to dy. The first is left as the skip's gradient. `totals` gathers the
// gradients of the scales, and then of the offsets.
void normalise_gradient(int pixels, int channels, int relu, Vector *y, float *scale,
                        Vector *moments, Vector *out, Vector *gradient, Vector *dy,
                        Vector *totals) {
    Vector gain[CHANNELS], sum[CHANNELS] = {0}, moment[CHANNELS] = {0};
    EACH(p, pixels)
        EACH(c, channels) {
            int i = p * channels + c;
            Vector value = relu ? (Vector)((Mask)gradient[i] & (out[i] > 0)) : gradient[i];
            gradient[i] = value, sum[c] += value, moment[c] += value * (y[i] - moments[c]);
        }
    EACH(c, channels) {
        Vector inverse = moments[channels + c];
        totals[c] += moment[c] * inverse, totals[channels + c] += sum[c];
        gain[c] = inverse * scale[c], sum[c] /= (float)pixels;
        moment[c] *= inverse * inverse / (float)pixels;
    }
    EACH(p, pixels)
        EACH(c, channels) {
            int i = p * channels + c;
            dy[i] = gain[c] * (gradient[i] - sum[c] - (y[i] - moments[c]) * moment[c]);
        }
}
