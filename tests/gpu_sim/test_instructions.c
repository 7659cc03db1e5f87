/* The simulator computes what the host does. Most cases are one expression, which both compilers are given. */
#include "harness.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { THREADS = 96, BLOCKS = 8, COUNT = THREADS * BLOCKS };

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ *state >> 29;
}

/* Runs a kernel with each of the simulator's interpreters, which must give the same bits, and returns its output. */
static const void *run_everywhere(scratch *s, const char *source, const void *input, size_t input_size,
                                  size_t output_size) {
    static const char *const widths[] = {"512", "256", "128"}, *const threads[] = {"1", "3", "2"};
    const char *ptx = compile_cuda(s, source, false);
    char *first = NULL;
    for (size_t i = 0; i < SIM_COUNT(widths); i++) {
        scratch_setenv(s, "GPU_SIM_VECTOR_BITS", widths[i]);
        scratch_setenv(s, "GPU_SIM_THREADS", threads[i]);
        start_driver();
        const CUdeviceptr in = on_device(input, input_size), out = on_device(NULL, output_size);
        char *output = LEHR_NEW(&s->arena, char, output_size);
        assert_ok(launch(kernel_of(load_module(ptx), "k"), BLOCKS, THREADS, NULL, in, out));
        assert_ok(cuMemcpyDtoH_v2(output, out, output_size));
        first = first ? first : output;
        assert_memory_equal(output, first, output_size);
    }
    return first;
}

/* Each thread stores each expression of its own a and b. */
#define KERNEL(T, prelude, body)                                                                                       \
    prelude "extern \"C\" __global__ void k(const " T " *in, " T " *out) {"                                            \
            "  const int i = blockIdx.x * blockDim.x + threadIdx.x;"                                                   \
            "  const " T " a = in[2 * i], b = in[2 * i + 1];"                                                          \
            "  out += i;" body "}"
#define STORE(expression, ...) "*out = " #expression "; out += 768;"

/* The last number is how many ulps CUDA's manual allows, with one more for the host. */
// clang-format off
#define MATHS(X, f) \
    X(a + b, 0) X(a * b, 0) X(a / b, 0) X(fma##f(a, b, a), 0) X(sqrt##f(a), 0) X(fmod##f(a, b), 0) X(floor##f(a), 0) \
    X(ceil##f(a), 0) X(rint##f(a), 0) X(round##f(a), 0) X(trunc##f(a), 0) X(fmax##f(a, b), 0) X(fmin##f(a, b), 0) \
    X(copysign##f(a, b), 0) X(nextafter##f(a, b), 0) X(a < b ? a : -b, 0) X(!(a >= b) + 2 * (a != b), 0) \
    X(exp##f(a), 3) X(exp2##f(a), 3) X(expm1##f(a), 2) X(log##f(a), 2) X(log2##f(a), 2) X(log1p##f(a), 2) \
    X(pow##f(a, b), 5) X(sin##f(a), 3) X(cos##f(a), 3) X(tan##f(a), 5) X(asin##f(a), 3) X(acos##f(a), 3) \
    X(atan2##f(a, b), 4) X(sinh##f(a), 4) X(cosh##f(a), 4) X(tanh##f(a), 4) X(asinh##f(a), 4) X(erf##f(a), 3) \
    X(erfc##f(a), 8) X(hypot##f(a, b), 4) X(cbrt##f(a), 4) X(lgamma##f(fabs##f(a) + 4), 8) X((float)a, 0)
// clang-format on

static double sample(uint64_t *random, int i) {
    static const double edges[] = {0,    1,   -1,    0.5,   2.5,      -1e-40,    1e-310, 88.8,
                                   -104, 1e6, -3e38, 1e300, INFINITY, -INFINITY, NAN};
    const int count = SIM_COUNT(edges), pair = i / 2;
    if (pair < count * count)
        return edges[i % 2 ? pair % count : pair / count];
    return ldexp((double)(int32_t)next_random(random) / INT32_MAX, (int)(next_random(random) % 12) - 4);
}

static void check_close(const char *expression, double a, double b, double got, double wanted, double tolerance) {
    if (!(got == wanted || (isnan(got) && isnan(wanted)) || (isfinite(wanted) && fabs(got - wanted) <= tolerance)))
        fail_msg("%s of a = %a and b = %a is %a, not %a", expression, a, b, got, wanted);
}

#define ONE_MORE(...) +1
#define CHECK_FLOAT(expression, ulps)                                                                                  \
    wanted = expression;                                                                                               \
    check_close(#expression, a, b, *got, wanted, (ulps)*fmax(fabs((double)wanted) * epsilon, smallest));               \
    got += COUNT;
#define FLOAT_TEST(name, T, f, EPSILON, SMALLEST)                                                                      \
    static void name(void **state) {                                                                                   \
        const double epsilon = EPSILON, smallest = SMALLEST;                                                           \
        T in[2 * COUNT], wanted;                                                                                       \
        uint64_t random = 1;                                                                                           \
        for (int i = 0; i < 2 * COUNT; i++)                                                                            \
            in[i] = (T)sample(&random, i);                                                                             \
        const T *out = run_everywhere(*state, KERNEL(#T, "", MATHS(STORE, f)), in, sizeof in,                          \
                                      sizeof(T) * COUNT * (0 MATHS(ONE_MORE, f)));                                     \
        for (size_t i = 0; i < COUNT; i++) {                                                                           \
            const T a = in[2 * i], b = in[2 * i + 1], *got = out + i;                                                  \
            MATHS(CHECK_FLOAT, f)                                                                                      \
        }                                                                                                              \
    }
FLOAT_TEST(single_maths_is_the_hosts, float, f, FLT_EPSILON, FLT_TRUE_MIN)
FLOAT_TEST(double_maths_is_the_hosts, double, , DBL_EPSILON, DBL_TRUE_MIN)

/* What both sides have: types, and functions whose lanes part ways. */
// clang-format off
#define SHARED_CODE(X) X( \
    typedef unsigned long long U; typedef long long S; typedef unsigned u; \
    static U collatz(U n) { U steps = 0; for (; n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2; return steps; } \
    static U pick(U a, U b) { \
        switch (a % 7) { case 0: return b / 3; case 1: return collatz(b % 99); case 3: b *= 5; break; case 4: return a; } \
        return b ^ a; } \
    static U from_local_array(U a, U b) { \
        unsigned char bytes[40]; for (u j = 0; j < 40; j++) bytes[(j + a % 40) % 40] = (unsigned char)(b >> j); \
        return bytes[b % 40]; })
#define INTEGERS(X) \
    X(a * b + a) X(a / (b | 1)) X(a % (b | 1)) X((S)a / (S)(b | 2)) X((S)a % (S)(b | 2)) X((S)a / 1000) X(a % 77) \
    X((u)a / ((u)b | 1)) X((int)a / (int)((b | 2) & ~1U)) X((int)a % (int)((b | 2) & ~1U)) X((int)a / 7) X((u)a % 10) \
    X((S)(int)a * (int)b) X((U)(u)a * (u)b + a) X(a << b % 64) X((S)a >> b % 64) X((int)a >> b % 32) X((u)a >> b % 32) \
    X((u)a << 5 | (u)a >> 27) X(a >> 13 & 511) X((signed char)a + (short)b) X((unsigned short)a / ((unsigned char)b | 1)) \
    X((S)a < (S)b ? a : b) X((u)a > (u)b ? (u)a : (u)b) X(((short)a < (short)b) + (a <= b)) X(~a ^ (0 - b)) \
    X((S)(float)((S)a >> 1)) X((U)(double)(a >> 1)) X((int)((float)(int)a / 3)) X((u)((double)(u)a * 0.7)) \
    X((U)((float)a / 4)) X(collatz(a % 1000)) X(pick(a, b)) X(from_local_array(a, b))
// clang-format on
#define AS_CODE(...) __VA_ARGS__
#define AS_TEXT(...) "#define static __device__ __noinline__\n" #__VA_ARGS__
SHARED_CODE(AS_CODE)

#define CHECK_INTEGER(expression)                                                                                      \
    if (*got != (U)(expression))                                                                                       \
        fail_msg("%s of a = %llx and b = %llx is %llx, not %llx", #expression, a, b, *got, (U)(expression));           \
    got += COUNT;

static void integers_branches_and_calls_are_the_hosts(void **state) {
    U in[2 * COUNT];
    uint64_t random = 2;
    for (int i = 0; i < 2 * COUNT; i++)
        in[i] = (S)next_random(&random) >> next_random(&random) % 64;
    const U *out = run_everywhere(*state, KERNEL("U", SHARED_CODE(AS_TEXT), INTEGERS(STORE)), in, sizeof in,
                                  sizeof(U) * COUNT * (0 INTEGERS(ONE_MORE)));
    for (size_t i = 0; i < COUNT; i++) {
        const U a = in[2 * i], b = in[2 * i + 1], *got = out + i;
        INTEGERS(CHECK_INTEGER)
    }
}

/* Where the host has no equal, the value is worked out from the PTX ISA. x and y are the floats of a's and b's bits. */
static const struct {
    const char *expression;
    uint32_t a, b, wanted;
} known_values[] = {
    {"HALF(\"cvt.rn.bf16.f32\")", 0x3f808000, 0, 0x3f80}, /* ties go to even */
    {"HALF(\"cvt.rn.bf16.f32\")", 0x3f818000, 0, 0x3f82},
    {"HALF(\"cvt.rn.bf16.f32\")", 0xffffffff, 0, 0x7fff},
    {"HALF(\"cvt.rn.f16.f32\")", 0xbfc00000, 0, 0xbe00},
    {"HALF(\"cvt.rn.f16.f32\")", 0x33c00000, 0, 0x0002}, /* 1.5 times the smallest half */
    {"HALF(\"cvt.rn.f16.f32\")", 0x477fefff, 0, 0x7bff},
    {"HALF(\"cvt.rn.f16.f32\")", 0x477ff000, 0, 0x7c00},
    {"WORD(\"cvt.rn.bf16x2.f32 %0, %1, %2;\")", 0x3f800000, 0x40000000, 0x3f804000},
    {"WORD(\"cvt.rna.tf32.f32 %0, %1;\")", 0xbf801000, 0, 0xbf802000}, /* ties go away from zero */
    {"WORD(\"cvt.rzi.s32.f32 %0, %1;\")", 0x4f800000, 0, 0x7fffffff},
    {"WORD(\"cvt.rzi.s32.f32 %0, %1;\")", 0x7fc00000, 0, 0},
    {"WORD(\"cvt.rmi.u32.f32 %0, %1;\")", 0xbf000000, 0, 0},
    {"WORD(\"cvt.rmi.s32.f32 %0, %1;\")", 0xbf000000, 0, 0xffffffff},
    {"BITS(__fadd_ru(x, y))", 0x3f800000, 0x00000001, 0x3f800001},
    {"BITS(__fmaf_rd(x, x, -y))", 0x3f800000, 0x00000001, 0x3f7fffff},
    {"BITS(__int2float_rz(a))", 0x7fffffff, 0, 0x4effffff},
    {"BITS(__saturatef(x))", 0x7fc00000, 0, 0},
    {"BITS(x - y)", 0x7f800000, 0x7f800000, 0x7fffffff},
    {"BITS(fminf(x, y))", 0, 0x80000000, 0x80000000},
    {"WORD(\"{ .reg .f32 t; mul.ftz.f32 t, %1, %2; mov.b32 %0, t; }\")", 0x80000001, 0x7f000000, 0x80000000},
    {"__byte_perm(a, b, 0x4170)", 0x33221100, 0x77665544, 0x44117700},
    {"__brev(a) + __popc(b) + 0x100 * __clz(b) + 0x10000 * __ffs(b)", 3, 0x0ff0, 0xc0051408},
    {"__mulhi(a, b) + __umulhi(a, b)", 0x80000000, 6, 0},
    {"__funnelshift_r(a, b, 4)", 0x10, 0xf, 0xf0000001},
};

static void special_instructions_give_known_values(void **state) {
    scratch *s = *state;
    lehr_text source = {.arena = &s->arena};
    uint32_t in[SIM_COUNT(known_values)][2];
    lehr_append(&source, "%s",
                "#define BITS __float_as_uint\n"
                "#define HALF(op) [&] { unsigned short h; asm(op \" %0, %1;\" : \"=h\"(h) : \"f\"(x)); return h; }()\n"
                "#define WORD(text) [&] { unsigned w; asm(text : \"=r\"(w) : \"f\"(x), \"f\"(y)); return w; }()\n"
                "extern \"C\" __global__ void k(const unsigned *in, unsigned *out) { if (blockIdx.x) return;\n");
    for (size_t i = 0; i < SIM_COUNT(known_values); i++) {
        in[i][0] = known_values[i].a;
        in[i][1] = known_values[i].b;
        lehr_append(&source,
                    "if (threadIdx.x == %zu) { const unsigned a = in[2 * %zu], b = in[2 * %zu + 1];"
                    "  const float x = __uint_as_float(a), y = __uint_as_float(b); out[threadIdx.x] = %s; }\n",
                    i, i, i, known_values[i].expression);
    }
    lehr_append(&source, "}");
    const uint32_t *out = run_everywhere(s, lehr_string(&source), in, sizeof in, sizeof in / 2);
    for (size_t i = 0; i < SIM_COUNT(known_values); i++)
        if (out[i] != known_values[i].wanted)
            fail_msg("%s of %x and %x is %x, not %x", known_values[i].expression, in[i][0], in[i][1], out[i],
                     known_values[i].wanted);
}

static const char cooperation[] =
    "extern \"C\" __global__ void k(const int *in, int *out) {"
    "  __shared__ int tile[96], total;"
    "  const int t = threadIdx.x, lane = t % 32, i = blockIdx.x * 96 + t, x = in[i];"
    "  out += 9 * i;"
    "  out[0] = __shfl_xor_sync(~0u, x, 5);"
    "  out[1] = __shfl_down_sync(~0u, x, 3, 8);"
    "  out[2] = __shfl_up_sync(~0u, x, 2, 16);"
    "  out[3] = __ballot_sync(~0u, x & 1);"
    "  int sum = 0;" /* each group of 4 lanes loops another number of times */
    "  for (int j = 0; j < lane / 4; j++) sum += __shfl_sync(15u << (lane & ~3), x, j, 4);"
    "  out[4] = sum;"
    "  tile[t] = x;"
    "  if (t == 0) total = 0;"
    "  out[5] = __syncthreads_count(x & 1);"
    "  const int *either = x & 1 ? tile : in + blockIdx.x * 96;"
    "  out[6] = either[95 - t];"
    "  atomicAdd(&total, x);"
    "  __syncthreads();"
    "  out[7] = total;"
    "  out[8] = __reduce_max_sync(~0u, x);"
    "}";

static void threads_cooperate(void **state) {
    int in[COUNT];
    uint64_t random = 3;
    for (int i = 0; i < COUNT; i++)
        in[i] = (int)(next_random(&random) % 2001) - 1000;
    const int(*out)[9] = (const int(*)[9])run_everywhere(*state, cooperation, in, sizeof in, 9 * sizeof in);
    for (int i = 0; i < COUNT; i++) {
        const int lane = i % 32, *warp = in + i - lane, *block = in + i - i % THREADS;
        int wanted[9] = {in[i ^ 5], in[lane % 8 < 5 ? i + 3 : i],
                         in[lane % 16 >= 2 ? i - 2 : i], [6] = block[THREADS - 1 - i % THREADS], [8] = warp[0]};
        for (int l = 0; l < 32; l++) {
            wanted[3] |= (int)((warp[l] & 1U) << l);
            wanted[4] += l < lane / 4 ? warp[(lane & ~3) + l % 4] : 0;
            wanted[8] = SIM_MAX(wanted[8], warp[l]);
        }
        for (int t = 0; t < THREADS; t++) {
            wanted[5] += block[t] & 1;
            wanted[7] += block[t];
        }
        assert_memory_equal(out[i], wanted, sizeof wanted);
    }
}

/* The fragments are indexed as the PTX ISA's text has them. tests/python/test_gpu_sim.py holds this against Triton. */
static const char tensor_cores[] =
    "extern \"C\" __global__ void k(const float *in, float *out) {"
    "  if (blockIdx.x || threadIdx.x >= 32) return;"
    "  const int g = threadIdx.x / 4, t = threadIdx.x % 4;"
    "  const float *A = in, *B = in + 256;" /* 16 x 16 and 16 x 8 */
    "  float c[4] = {1, 1, 1, 1}; unsigned a[4], b[2];"
    "\n#define MMA(shape) asm(\"mma.sync.aligned.\" shape \".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
    "{%0,%1,%2,%3};\""
    "  : \"+f\"(c[0]), \"+f\"(c[1]), \"+f\"(c[2]), \"+f\"(c[3])"
    "  : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"r\"(b[0]), \"r\"(b[1]))\n"
    "\n#define PAIR(p, step) (__float_as_uint((p)[0]) >> 16 | __float_as_uint((p)[step]) & 0xffff0000)\n"
    "  for (int i = 0; i < 4; i++) a[i] = __float_as_uint(A[(g + i % 2 * 8) * 16 + t + i / 2 * 4]) | 0x1fff;"
    "  for (int i = 0; i < 2; i++) b[i] = __float_as_uint(B[(t + 4 * i) * 8 + g]) | 0x1fff;"
    "  MMA(\"m16n8k8.row.col.f32.tf32.tf32\");"
    "  for (int i = 0; i < 4; i++) a[i] = PAIR(A + (g + i % 2 * 8) * 16 + 2 * t + i / 2 * 8, 1);"
    "  for (int i = 0; i < 2; i++) b[i] = PAIR(B + (2 * t + 8 * i) * 8 + g, 8);"
    "  MMA(\"m16n8k16.row.col.f32.bf16.bf16\");"
    "  for (int i = 0; i < 4; i++) out[(g + i / 2 * 8) * 8 + 2 * t + i % 2] = c[i];"
    "}";

static void mma_multiplies_matrices(void **state) {
    float in[16 * 16 + 16 * 8];
    uint64_t random = 4;
    for (size_t i = 0; i < SIM_COUNT(in); i++)
        in[i] = (float)(next_random(&random) % 99) - 49.5F;
    const float *out = run_everywhere(*state, tensor_cores, in, sizeof in, sizeof(float[16][8]));
    for (int i = 0; i < 16 * 8; i++) {
        float wanted = 1;
        for (int k = 0; k < 16; k++)
            wanted += (k < 8 ? 2 : 1) * in[i / 8 * 16 + k] * in[256 + k * 8 + i % 8];
        assert_true(out[i] == wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(single_maths_is_the_hosts),
        scratch_test(double_maths_is_the_hosts),
        scratch_test(integers_branches_and_calls_are_the_hosts),
        scratch_test(special_instructions_give_known_values),
        scratch_test(threads_cooperate),
        scratch_test(mma_multiplies_matrices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
