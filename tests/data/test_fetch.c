/* Every address here is that of a server that the test starts on loopback. */
#include <string.h>

#include "data/datasets/known_sets.h"
#include "support/command.h"
#include "support/datasets.h"
#include "support/messages.h"
#include "support/server.h"

#define CONTENTS "abc"
#define ITS_SHA256 "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

static const char *url_of(const workspace *w, const server *serving, const char *name) {
    return lehr_format(&w->files->arena, "%s/%s", server_address(serving), name);
}

static int count_requests(const char *requests) {
    int count = 0;
    for (const char *at = requests; (at = strstr(at, "GET ")); at++)
        count++;
    return count;
}

static lehr_text *start_log(const workspace *w) {
    lehr_text *log = lehr_arena_copy(&w->files->arena, &(lehr_text){.arena = &w->files->arena}, sizeof *log);
    lehr_set_log_writer(w->context, collect_message, log);
    scratch_write_text(w->files, "served", CONTENTS);
    return log;
}

static void it_tries_again_until_the_file_is_whole_and_then_never(void **state) {
    const workspace *w = *state;
    const lehr_text *log = start_log(w);
    server *serving = server_start(w->files, "bwr");
    const lehr_fetch_options options = {.sha256 = ITS_SHA256, .token = "secret"};
    scratch_write_text(w->files, "a b/c/file.123-0.tmp", "of a killed process");
    scratch_write_text(w->files, "a b/c/file.notes.tmp", "the user's");
    for (int i = 0; i < 2; i++)
        expect_ok(w,
                  lehr_fetch(w->context, url_of(w, serving, "served"), scratch_path(w->files, "a b/c/file"), &options));
    const char *requests = server_stop(serving);
    assert_int_equal(count_requests(requests), 4);
    assert_contains(requests, "Authorization: Bearer secret");
    assert_string_equal(scratch_read(w->files, "a b/c/file", NULL), CONTENTS);
    assert_int_equal(scratch_find(w->files, "a b/c/*", NULL), 2);
    assert_true(scratch_exists(w->files, "a b/c/file.notes.tmp"));
    assert_contains(lehr_string(log), "fetching file\n");
    assert_contains(lehr_string(log), "the server answered 503; trying again");
    assert_contains(lehr_string(log), "not " ITS_SHA256 "; trying again");
}

static void a_failure_leaves_no_file(void **state) {
    static const struct {
        const char *faults, *name, *message;
        int requests;
    } cases[] = {
        {"", "missing", "answered 404", 1}, {"ww", "served", "its SHA-256 is", 2}, {"cb", "served", "answered 503", 2}};
    const workspace *w = *state;
    start_log(w);
    const char *path = scratch_path(w->files, "to/file");
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        server *serving = server_start(w->files, cases[c].faults);
        const lehr_fetch_options options = {.sha256 = ITS_SHA256, .attempts = 2};
        assert_error(w->context, lehr_fetch(w->context, url_of(w, serving, cases[c].name), path, &options),
                     LEHR_ERROR_FILE, cases[c].message, "to/file yourself");
        assert_int_equal(count_requests(server_stop(serving)), cases[c].requests);
    }
    server *serving = server_start(w->files, "");
    expect_ok(w, lehr_fetch(w->context, url_of(w, serving, "missing"), path, &(lehr_fetch_options){.optional = true}));
    server_stop(serving);
    const char *local = lehr_format(&w->files->arena, "file://%s/served", w->files->path);
    assert_error(w->context, lehr_fetch(w->context, local, path, NULL), LEHR_ERROR_FILE, "cannot fetch");
    assert_int_equal(scratch_find(w->files, "to/*", NULL), 0);
}

static void a_broken_download_goes_on_where_it_stopped(void **state) {
    static const struct {
        const char *faults, *last_range;
        int attempts;
    } cases[] = {{"cc", "bytes=2-", 2}, {"cb", "bytes=1-", 3}, {"ci", "bytes=1-", 2}, {"cw", "bytes=1-", 3}};
    const workspace *w = *state;
    start_log(w);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        server *serving = server_start(w->files, cases[c].faults);
        expect_ok(w, lehr_fetch(w->context, url_of(w, serving, "served"), scratch_path(w->files, cases[c].faults),
                                &(lehr_fetch_options){.sha256 = ITS_SHA256, .attempts = cases[c].attempts}));
        assert_contains(server_stop(serving), cases[c].last_range);
        assert_string_equal(scratch_read(w->files, cases[c].faults, NULL), CONTENTS);
    }
}

static void a_busy_server_sets_the_pause(void **state) {
    const workspace *w = *state;
    const lehr_text *log = start_log(w);
    server *serving = server_start(w->files, "al");
    assert_error(w->context, lehr_fetch(w->context, url_of(w, serving, "served"), scratch_path(w->files, "f"), NULL),
                 LEHR_ERROR_FILE, "answered 429, and asks to wait 4000 s");
    server_stop(serving);
    assert_contains(lehr_string(log), "trying again in 1 s");
}

static void credentials_reach_their_own_origin_alone(void **state) {
    static const char *const cases[][2] = {{"", "Authorization: Bearer secret"},
                                           {"me:p%40ss@", "Authorization: Basic bWU6cEBzcw=="}};
    const workspace *w = *state;
    start_log(w);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        server *serving = server_start(w->files, "rx");
        const char *url =
            lehr_format(&w->files->arena, "http://%s%s/served", cases[c][0], strrchr(server_address(serving), '/') + 1);
        expect_ok(w, lehr_fetch(w->context, url, scratch_path(w->files, cases[c][1]),
                                &(lehr_fetch_options){.token = "secret"}));
        const char *requests = server_stop(serving);
        assert_contains(strstr(requests + 1, "GET "), cases[c][1]);
        assert_null(strstr(strstr(requests, "Host: localhost"), "Authorization"));
    }
}

static void no_message_holds_a_secret(void **state) {
    const workspace *w = *state;
    const lehr_text *log = start_log(w);
    server *serving = server_start(w->files, "bf");
    const char *url = lehr_format(&w->files->arena, "me:secret@%s/served?signature=secret",
                                  strrchr(server_address(serving), '/') + 1);
    assert_error(w->context, lehr_fetch(w->context, url, scratch_path(w->files, "f"), NULL), LEHR_ERROR_FILE,
                 "fetch http://127.0.0.1:", "/served: the server answered 403");
    scratch_setenv(w->files, "no_proxy", NULL);
    scratch_setenv(w->files, "NO_PROXY", NULL);
    scratch_setenv(w->files, "http_proxy", NULL);
    scratch_setenv(w->files, "HTTP_PROXY", "me:secret@127.0.0.1:port");
    assert_error(w->context,
                 lehr_fetch(w->context, url, scratch_path(w->files, "f"), &(lehr_fetch_options){.attempts = 2}),
                 LEHR_ERROR_FILE, "proxy");
    assert_int_equal(count_requests(server_stop(serving)), 2);
    assert_null(strstr(lehr_error_message(w->context), "secret"));
    assert_null(strstr(lehr_string(log), "secret"));
}

static void a_mirror_gets_its_password_and_the_run_does_not(void **state) {
    const workspace *w = *state;
    server *serving = server_start(w->files, "");
    const char *mirror = lehr_format(&w->files->arena, "data.mirror=http://me:secret@%s/m/?key=secret",
                                     strrchr(server_address(serving), '/') + 1);
    scratch_write_text(w->files, "r.yaml",
                       "model: mnist_model\nbatch_size: 2\nmax_duration: 1ba\nbackend: eager\nout: run\n"
                       "data: {name: cifar10, path: sets, download: true}\n");
    const scratch_result refused = run_lehr(w->files, "train", "r.yaml", mirror);
    const char *requests = server_stop(serving);
    assert_contains(requests, "GET /m/cifar-10-python.tar.gz?key=secret ");
    assert_contains(requests, "Authorization: Basic");
    assert_null(strstr(refused.err, "secret"));
    write_cifar10(w->files, "sets/cifar-10-batches-bin", false);
    expect_success(run_lehr(w->files, "train", "r.yaml", mirror, "model={name: resnet18, width: 1}", "data.resize=4"));
    assert_int_equal(scratch_run(w->files, "grep", "-r", "secret", "run").status, 1);
    assert_contains(scratch_read(w->files, "run/resolved.yaml", NULL), "mirror: \"http://127.0.0.1:");
}

static void many_processes_fetch_once(void **state) {
    const workspace *w = *state;
    start_log(w);
    server *serving = server_start(w->files, "s");
    scratch_child children[4];
    for (int i = 0; i < LEHR_LENGTH(children); i++)
        children[i] = scratch_start(w->files, (const char *const[]){THIS_PROGRAM, url_of(w, serving, "served"), NULL});
    for (int i = 0; i < LEHR_LENGTH(children); i++)
        assert_int_equal(scratch_wait(w->files, children[i]).status, 0);
    assert_int_equal(count_requests(server_stop(serving)), 1);
    assert_string_equal(scratch_read(w->files, "fetched", NULL), CONTENTS);
}

static int fetch_as_child(const char *url) {
    lehr_context *context = lehr_context_create();
    const bool well = lehr_fetch(context, url, "fetched", NULL) == LEHR_OK && lehr_is_file("fetched");
    lehr_context_destroy(context);
    return !well;
}

static void a_dataset_is_fetched_unless_it_is_there_in_any_form(void **state) {
    const workspace *w = *state;
    start_log(w);
    write_cifar10(w->files, "py", true);
    write_archive(w->files, "mirror/cifar-10-python.tar.gz", (const char *const[]){"py/test_batch", NULL});
    write_cifar10(w->files, "unpacked/cifar-10-batches-bin", false);
    server *serving = server_start(w->files, "");
    const char *mirror = url_of(w, serving, "mirror/"), *folder = scratch_path(w->files, "sets");
    const lehr_known_set unchecked = {"cifar10", mirror, lehr_holds_cifar10, {{"cifar-10-python.tar.gz", NULL}}};
    assert_true(lehr_download_set(w->context, &unchecked, folder, NULL));
    assert_holds(all_samples(w, lehr_cifar_dataset(w->context, folder, 10, false)).targets, 0, 1);
    expect_ok(w, lehr_download_dataset(w->context, "cifar10", scratch_path(w->files, "unpacked"), mirror));
    assert_error(w->context, lehr_download_dataset(w->context, "cifar100", folder, mirror), LEHR_ERROR_FILE,
                 "/mirror/cifar-100-python.tar.gz: the server answered 404");
    assert_error(w->context, lehr_download_dataset(w->context, "imagenet", folder, mirror), LEHR_ERROR_ARGUMENT,
                 "mnist");
    assert_int_equal(count_requests(server_stop(serving)), 2);
}

int main(int count, char **arguments) {
    if (count > 1)
        return fetch_as_child(arguments[1]);
    const struct CMUnitTest tests[] = {
        workspace_test(it_tries_again_until_the_file_is_whole_and_then_never),
        workspace_test(a_failure_leaves_no_file),
        workspace_test(a_broken_download_goes_on_where_it_stopped),
        workspace_test(a_busy_server_sets_the_pause),
        workspace_test(credentials_reach_their_own_origin_alone),
        workspace_test(no_message_holds_a_secret),
        workspace_test(a_mirror_gets_its_password_and_the_run_does_not),
        workspace_test(many_processes_fetch_once),
        workspace_test(a_dataset_is_fetched_unless_it_is_there_in_any_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
