/* lehr doctor: what lehr finds on this machine, and a self-test of each device. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/printable.h"
#include "cli/commands.h"
#include "cli/report_json.h"
#include "codegen/c_compiler.h"
#include "dist/mpi_world.h"
#include "runtime/context.h"
#include "runtime/devices.h"
#include "runtime/self_test.h"

typedef struct {
    const char *name, *text;
} fact;

typedef struct {
    const char *name;
    const char *identity; /* NULL if it cannot be opened */
    const char *problem;  /* NULL if it passed */
} examined_device;

typedef struct {
    lehr_context *context;
    LEHR_LIST(fact) facts;
    LEHR_LIST(examined_device) devices;
    int failures;
} findings;

/* Takes the pending error as a finding. */
static const char *problem(lehr_context *context) {
    return lehr_take_status(context) == LEHR_OK ? NULL : lehr_printable(&context->arena, lehr_error_message(context));
}

static void add_fact(findings *f, const char *name, const char *text) {
    const char *shown = problem(f->context);
    LEHR_PUSH(&f->context->arena, f->facts, {name, shown ? shown : lehr_printable(&f->context->arena, text)});
}

static void find_facts(findings *f) {
    lehr_context *context = f->context;
    lehr_arena *arena = &context->arena;
    struct utsname system = {0};
    (void)uname(&system);
    add_fact(f, "lehr", LEHR_VERSION);
    add_fact(f, "system", lehr_format(arena, "%s %s %s", system.sysname, system.release, system.machine));
    add_fact(f, "threads", lehr_format(arena, "%d", lehr_thread_count()));
    lehr_c_compiler compiler = {.arena = arena, .logger = &context->logger};
    add_fact(f, "compiler", lehr_c_compiler_find(&compiler, (const char *[]){NULL}) ? compiler.command.at[0] : "");
    const lehr_mpi_plugin *mpi = lehr_load_mpi(&context->error);
    add_fact(f, "mpi", mpi ? mpi->name : "");
}

/* A kind of device that the machine lacks is no failure, but the reason is shown. */
static void examine(findings *f, const lehr_device_ops *ops) {
    lehr_context *context = f->context;
    const int count = ops->count ? ops->count() : 1;
    for (int index = 0; index == 0 || index < count; index++) {
        const char *name = lehr_device_name(&context->arena, ops, index);
        lehr_device *device = lehr_open_device(context, ops->backend, index, NULL);
        f->failures += count > 0 && !(device && lehr_self_test(device));
        const char *found = problem(context);
        LEHR_PUSH(&context->arena, f->devices,
                  {name, device ? lehr_printable(&context->arena, device->identity) : NULL, found});
        if (device && index == 0 && ops->transport) /* one device works without it, so it is no failure */
            add_fact(f, ops->transport, ops->transport_version(device));
    }
}

/* main checks standard output at the end. */
static void print_text(const findings *f) {
    LEHR_EACH (line, f->facts)
        printf("%-9s %s\n", line->name, line->text);
    LEHR_EACH (d, f->devices) {
        printf("%-9s %s\n", d->name, d->identity ? d->identity : d->problem);
        if (d->identity)
            printf("%-9s %s\n", "", d->problem ? d->problem : "passed its self-test");
    }
}

static void print_json(const findings *f) {
    json_t *object = json_object(), *devices = json_array();
    bool ok = true;
    LEHR_EACH (line, f->facts)
        ok = json_object_set_new(object, line->name, json_string(line->text)) == 0 && ok;
    LEHR_EACH (d, f->devices)
        devices = lehr_json_appended(devices, json_pack("{s:s, s:s?, s:b, s:s?}", "name", d->name, "identity",
                                                        d->identity, "passed", !d->problem, "problem", d->problem));
    char *text = json_object_set_new(object, "devices", devices) == 0 && ok ? json_dumps(object, 0) : NULL;
    if (text)
        puts(text);
    else
        lehr_fail(f->context, LEHR_ERROR_MEMORY, "out of memory; free some");
    free(text);
    json_decref(object);
}

lehr_status lehr_doctor_command(lehr_context *context, const lehr_command_line *arguments) {
    findings f = {.context = context};
    find_facts(&f);
    const lehr_device_ops *ops;
    for (lehr_backend backend = 0; (ops = lehr_backend_ops(backend)); backend++)
        if (backend != LEHR_BACKEND_EAGER)
            examine(&f, ops);
    if (!lehr_failed(context))
        (arguments->json ? print_json : print_text)(&f);
    if (f.failures > 0)
        lehr_fail(context, LEHR_ERROR_DEVICE, "%d device%s cannot be used; the report above says why", f.failures,
                  f.failures == 1 ? "" : "s");
    return lehr_take_status(context);
}
