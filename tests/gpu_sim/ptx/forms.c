#include "ptx/forms.h"

#include <string.h>

extern const sim_interpreter sim_interpreter_baseline, sim_interpreter_avx2, sim_interpreter_avx512;

static const sim_interpreter *chosen;

void sim_choose_interpreter(int vector_bits) {
    chosen = &sim_interpreter_baseline;
#ifdef __x86_64__
    if (vector_bits >= 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        chosen = &sim_interpreter_avx2;
    if (vector_bits >= 512 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw"))
        chosen = &sim_interpreter_avx512;
#else
    (void)vector_bits;
#endif
}

const sim_interpreter *sim_host_interpreter(void) { return chosen; }

bool sim_matches(const char *pattern, const char *text) {
    for (; *pattern != '{'; pattern++, text++) {
        if (*pattern != *text)
            return false;
        if (!*pattern)
            return true;
    }
    do {
        const size_t length = strcspn(++pattern, ",}");
        if (strncmp(pattern, text, length) == 0 && sim_matches(strchr(pattern, '}') + 1, text + length))
            return true;
        pattern += length;
    } while (*pattern == ',');
    return false;
}

typedef struct {
    const char *name;
    int value;
} word;

static bool is_word(const char *name, const char *text, size_t length) {
    return name[0] == text[0] && strncmp(name, text, length) == 0 && !name[length];
}

static int value_of(const word *words, const char *text, size_t length, int otherwise) {
    for (; words->name; words++)
        if (is_word(words->name, text, length))
            return words->value;
    return otherwise;
}

sim_type sim_type_named(const char *name, size_t length) {
    static const word sizes[] = {{"b8", 1},  {"u8", 1},   {"s8", 1},    {"b16", 2},    {"u16", 2},
                                 {"s16", 2}, {"f16", 2},  {"bf16", 2},  {"b32", 4},    {"u32", 4},
                                 {"s32", 4}, {"f32", 4},  {"b64", 8},   {"u64", 8},    {"s64", 8},
                                 {"f64", 8}, {"tf32", 4}, {"f16x2", 4}, {"bf16x2", 4}, {NULL}};
    const int bytes = value_of(sizes, name, length, 0);
    return (sim_type){bytes, name[0] == 's', bytes && memchr(name, 'f', length)};
}

static const word spaces[] = {{"global", SIM_GLOBAL},
                              {"const", SIM_GLOBAL},
                              {"shared", SIM_SHARED},
                              {"shared::cta", SIM_SHARED},
                              {"local", SIM_LOCAL},
                              {"param", SIM_PARAMETER},
                              {NULL}};
static const word roundings[] = {{"rz", SIM_TO_ZERO},
                                 {"rzi", SIM_TO_ZERO},
                                 {"rm", SIM_DOWN},
                                 {"rmi", SIM_DOWN},
                                 {"rp", SIM_UP},
                                 {"rpi", SIM_UP},
                                 {NULL}};
static const word vectors[] = {{"v2", 2}, {"v4", 4}, {"x2", 2}, {"x4", 4}, {NULL}};

enum { LT = SIM_LESS, EQ = SIM_EQUAL, GT = SIM_GREATER, UN = SIM_UNORDERED };
static const word comparisons[] = {{"eq", EQ},
                                   {"ne", LT | GT},
                                   {"lt", LT},
                                   {"le", LT | EQ},
                                   {"gt", GT},
                                   {"ge", GT | EQ},
                                   {"lo", LT},
                                   {"ls", LT | EQ},
                                   {"hi", GT},
                                   {"hs", GT | EQ},
                                   {"equ", EQ | UN},
                                   {"neu", LT | GT | UN},
                                   {"ltu", LT | UN},
                                   {"leu", LT | EQ | UN},
                                   {"gtu", GT | UN},
                                   {"geu", GT | EQ | UN},
                                   {"num", LT | EQ | GT},
                                   {"nan", UN},
                                   {NULL}};

sim_modifiers sim_read_modifiers(const char *mnemonic) {
    sim_modifiers is = {.vector = 1};
    for (const char *part = strchr(mnemonic, '.'); part; part = strchr(part, '.')) {
        const size_t length = strcspn(++part, ".");
        const sim_type type = sim_type_named(part, length);
        if (type.bytes) {
            is.type = is.type.bytes ? is.type : type;
            is.source_type = type;
            continue;
        }
        if (is.space == SIM_GENERIC)
            is.space = value_of(spaces, part, length, SIM_GENERIC);
        is.rounding = value_of(roundings, part, length, is.rounding);
        is.vector = value_of(vectors, part, length, is.vector);
        is.comparison = value_of(comparisons, part, length, is.comparison);
        is.flushes |= is_word("ftz", part, length);
        is.is_noncoherent |= is_word("nc", part, length);
        is.saturates |= is_word("sat", part, length);
    }
    return is;
}
