#include "driver/host_guard.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/driver.h"
#include "machine/memory.h"

typedef struct {
    uint8_t *start;
    size_t size;
} range;

/* The handler reads these, so they never move. Downloads beyond this many are only late, not guarded. */
static range guarded[256];
static size_t guarded_count;
static size_t page_size;
static struct sigaction previous;

static uint8_t *page_of(uint8_t *memory) { return memory - (uintptr_t)memory % page_size; }

static void protect(range r, int protection) {
    mprotect(page_of(r.start), r.start + r.size - page_of(r.start), protection);
}

bool sim_is_guarded(const uint8_t *memory, size_t size) {
    for (const range *r = guarded; r < guarded + guarded_count; r++)
        if (memory < r->start + r->size && r->start < memory + size)
            return true;
    return false;
}

static void say(const char *line) {
    if (write(STDERR_FILENO, line, strlen(line)) < 0)
        return;
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
    uint8_t *address = fault->si_addr;
    (void)context;
    if (sim_is_guarded(page_of(address), page_size)) {
        /* A neighbour on the same page may be touched. Either way the host goes on. */
        if (sim_is_guarded(address, 1) && !sim_driver.sticky_error) {
            say("gpu-sim: the host used the result of a download before it waited for its stream\n");
            sim_driver.sticky_error = CUDA_ERROR_LAUNCH_FAILED;
        }
        protect((range){address, 1}, PROT_READ | PROT_WRITE);
        return;
    }
    if (sim_is_device_address((uintptr_t)address))
        say("gpu-sim: the host read or wrote device memory\n");
    sigaction(signal, &previous, NULL); /* The access is tried again, and faults there. */
    if (fault->si_code <= 0)
        (void)raise(signal);
}

void sim_install_guard(void) {
    const struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    struct sigaction found;
    page_size = sysconf(_SC_PAGESIZE);
    sigaction(SIGSEGV, &ours, &found);
    if (found.sa_sigaction != on_fault)
        previous = found;
}

void sim_guard(uint8_t *memory, size_t size) {
    if (guarded_count == SIM_COUNT(guarded))
        return;
    sim_install_guard();
    guarded[guarded_count] = (range){memory, size};
    protect(guarded[guarded_count++], PROT_NONE);
}

void sim_unguard(const uint8_t *memory) {
    for (size_t i = 0; i < guarded_count; i++) {
        if (guarded[i].start == memory) {
            memmove(&guarded[i], &guarded[i + 1], (--guarded_count - i) * sizeof *guarded);
            return;
        }
    }
}

void sim_lift_guards(void) {
    for (size_t i = 0; i < guarded_count; i++)
        protect(guarded[i], PROT_READ | PROT_WRITE);
}

void sim_restore_guards(void) {
    for (size_t i = 0; i < guarded_count; i++)
        protect(guarded[i], PROT_NONE);
}
