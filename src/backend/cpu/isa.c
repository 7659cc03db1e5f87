#include "backend/cpu/isa.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const lehr_isa *isa;
    bool is_present;
} choice;

/* The last one that is present is the default. */
#if defined __x86_64__
#include <cpuid.h>

extern const lehr_isa lehr_isa_avx512_bf16, lehr_isa_avx512, lehr_isa_avx2, lehr_isa_baseline;
extern const lehr_isa lehr_isa_avx512_bf16_emulated __attribute__((weak)); /* only the tests' build has it */

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

static int list_choices(choice *choices) {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    int count = 0;
    choices[count++] = (choice){&lehr_isa_baseline, true};
    choices[count++] = (choice){&lehr_isa_avx2, has_avx2};
    if (&lehr_isa_avx512_bf16_emulated)
        choices[count++] = (choice){&lehr_isa_avx512_bf16_emulated, has_avx512};
    choices[count++] = (choice){&lehr_isa_avx512, has_avx512};
    choices[count++] = (choice){&lehr_isa_avx512_bf16, has_avx512 && __builtin_cpu_supports("avx512bf16")};
    return count;
}
#elif defined __aarch64__
#include <sys/auxv.h>

extern const lehr_isa lehr_isa_neon_bf16, lehr_isa_baseline;

static int list_choices(choice *choices) {
    enum { HAS_BF16 = 1 << 14 }; /* HWCAP2_BF16, which older headers lack */
    choices[0] = (choice){&lehr_isa_baseline, true};
    choices[1] = (choice){&lehr_isa_neon_bf16, getauxval(AT_HWCAP2) & HAS_BF16};
    return 2;
}
#else
extern const lehr_isa lehr_isa_baseline;

static int list_choices(choice *choices) {
    choices[0] = (choice){&lehr_isa_baseline, true};
    return 1;
}
#endif

const lehr_isa *lehr_choose_isa(const lehr_logger *logger) {
    enum { MOST_CHOICES = 5 };
    choice choices[MOST_CHOICES];
    const int count = list_choices(choices);
    const char *cap = getenv("LEHR_ISA");
    const lehr_isa *best = choices[0].isa;
    for (int i = 0; i < count; i++) {
        best = choices[i].is_present ? choices[i].isa : best;
        if (cap && strcmp(cap, choices[i].isa->name) == 0)
            return best;
    }
    if (cap && *cap)
        lehr_log_warning(logger, "LEHR_ISA=%s is not known here, so %s is used; unset it, or try baseline", cap,
                         best->name);
    return best;
}
