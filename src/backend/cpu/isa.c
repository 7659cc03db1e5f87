#include "backend/cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

extern const lehr_isa lehr_isa_avx512, lehr_isa_avx2, lehr_isa_baseline;

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}
#endif

const lehr_isa *lehr_choose_isa(const lehr_logger *logger) {
#ifdef __x86_64__
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    const lehr_isa *const known[] = {&lehr_isa_baseline, &lehr_isa_avx2, &lehr_isa_avx512};
    const int best = has_avx2 + has_avx512;
#else
    const lehr_isa *const known[] = {&lehr_isa_baseline};
    const int best = 0;
#endif
    const char *cap = getenv("LEHR_ISA");
    for (int i = 0; cap && i < LEHR_LENGTH(known); i++)
        if (strcmp(cap, known[i]->name) == 0)
            return known[i < best ? i : best];
    if (cap && *cap)
        lehr_log_warning(logger, "LEHR_ISA=%s is not known here, so %s is used; unset it, or try baseline", cap,
                         known[best]->name);
    return known[best];
}
