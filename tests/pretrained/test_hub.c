/* Models by name, from a Hub on loopback. */
#include <string.h>

#include "pretrained/hub_settings.h"
#include "support/messages.h"
#include "support/server.h"
#include "support/workspace.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define SHA256_OF_ABC "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define GIT_ID_OF_TOKENS "de2423c9d1f20f8f077ffcf5882e68bffaf247a3"
#define FILES "hub/owner/tiny/resolve/" COMMIT "/"
#define REPOSITORY "home/hub/models--owner--tiny/"
#define SNAPSHOT REPOSITORY "snapshots/" COMMIT "/"

static void publish(scratch *s, const char *revision) {
    scratch_write_text(s, lehr_format(&s->arena, "hub/api/models/owner/tiny/revision/%s?blobs=true", revision),
                       "{\"sha\": \"" COMMIT "\", \"siblings\": [{\"rfilename\": \"config.json\"},"
                       "{\"rfilename\": \"tokenizer.json\", \"size\": 6, \"blobId\": \"" GIT_ID_OF_TOKENS "\"},"
                       "{\"rfilename\": \"model.safetensors.index.json\"},"
                       "{\"rfilename\": \"a.safetensors\", \"lfs\": {\"sha256\": \"" SHA256_OF_ABC "\"}},"
                       "{\"rfilename\": \"pytorch_model.bin\"}]}");
    scratch_write_text(s, FILES "config.json", "{}");
    scratch_write_text(s, FILES "tokenizer.json", "tokens");
    scratch_write_text(s, FILES "model.safetensors.index.json", "{\"weight_map\": {\"x\": \"a.safetensors\"}}");
    scratch_write_text(s, FILES "a.safetensors", "abc");
}

static server *start_hub(const workspace *w, const char *faults) {
    static const char *const unset[] = {"HF_HUB_CACHE",
                                        "HUGGINGFACE_HUB_CACHE",
                                        "HF_TOKEN",
                                        "HF_TOKEN_PATH",
                                        "HF_HUB_OFFLINE",
                                        "TRANSFORMERS_OFFLINE",
                                        "HUGGING_FACE_HUB_TOKEN",
                                        "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    scratch *s = w->files;
    for (int i = 0; i < LEHR_LENGTH(unset); i++)
        scratch_setenv(s, unset[i], NULL);
    server *hub = server_start(s, faults);
    scratch_setenv(s, "HF_ENDPOINT", lehr_format(&s->arena, "%s/hub/", server_address(hub)));
    scratch_setenv(s, "HF_HOME", scratch_path(s, "home"));
    lehr_text *messages = LEHR_NEW(&s->arena, lehr_text, 1);
    messages->arena = &s->arena;
    lehr_set_log_writer(w->context, collect_message, messages);
    return hub;
}

static void a_model_is_fetched_once_into_hugging_faces_cache(void **state) {
    const workspace *w = *state;
    publish(w->files, "main");
    scratch_write_text(w->files, "home/token", "secret\r\n");
    server *hub = start_hub(w, "---w-nw");
    const lehr_pretrained *found = lehr_find_pretrained(w->context, "owner/tiny");
    const char *requests = server_stop(hub);
    expect_ok(w, lehr_take_status(w->context));
    assert_contains(requests, "Authorization: Bearer secret\r\n");
    assert_null(strstr(requests, ".bin"));
    assert_contains(requests, "Range: bytes=3-");
    assert_string_equal(found->commit, COMMIT);
    assert_string_equal(found->weights, scratch_path(w->files, SNAPSHOT "model.safetensors.index.json"));
    assert_string_equal(scratch_read(w->files, SNAPSHOT "a.safetensors", NULL), "abc");
    assert_string_equal(scratch_read(w->files, found->tokenizer, NULL), "tokens");
    assert_string_equal(scratch_read(w->files, REPOSITORY "refs/main", NULL), COMMIT);

    hub = start_hub(w, "");
    assert_non_null(lehr_find_pretrained(w->context, "owner/tiny"));
    assert_non_null(lehr_find_pretrained(w->context, "owner/tiny@" COMMIT));
    assert_string_equal(server_stop(hub), "");
}

static void what_another_library_has_cached_is_completed(void **state) {
    const workspace *w = *state;
    publish(w->files, COMMIT);
    scratch_write_text(w->files, REPOSITORY "refs/refs/pr/1", COMMIT);
    scratch_write_text(w->files, SNAPSHOT "model.safetensors", "");
    scratch_write_text(w->files, SNAPSHOT "config.json", "{}");
    server *hub = start_hub(w, "");
    scratch_setenv(w->files, "HF_HUB_OFFLINE", "1");
    const lehr_pretrained *offline = lehr_find_pretrained(w->context, "owner/tiny@refs/pr/1");
    scratch_setenv(w->files, "HF_HUB_OFFLINE", "0");
    const lehr_pretrained *online = lehr_find_pretrained(w->context, "owner/tiny@refs/pr/1");
    assert_null(strstr(server_stop(hub), "safetensors"));
    expect_ok(w, lehr_take_status(w->context));
    assert_true(!offline->tokenizer && online->tokenizer);
}

static void the_cache_serves_while_the_hub_is_down(void **state) {
    const workspace *w = *state;
    scratch_write_text(w->files, REPOSITORY "refs/main", COMMIT);
    scratch_write_text(w->files, SNAPSHOT "model.safetensors", "");
    scratch_write_text(w->files, SNAPSHOT "config.json", "{}");
    server *hub = start_hub(w, "b");
    const lehr_pretrained *found = lehr_find_pretrained(w->context, "owner/tiny");
    assert_null(strstr(server_stop(hub) + 1, "GET"));
    expect_ok(w, lehr_take_status(w->context));
    lehr_read_image_options(w->context, found); /* the model may have one, and none would be wrong */
    assert_pending(w->context, LEHR_ERROR_FILE, "lacks preprocessor_config.json");
}

static void a_branch_whose_commit_is_not_cached_is_looked_up_again(void **state) {
    const workspace *w = *state;
    publish(w->files, "main");
    scratch_write_text(w->files, REPOSITORY "refs/main", "ffffffffffffffffffffffffffffffffffffffff");
    server *hub = start_hub(w, "");
    const lehr_pretrained *found = lehr_find_pretrained(w->context, "owner/tiny");
    server_stop(hub);
    expect_ok(w, lehr_take_status(w->context));
    assert_string_equal(found->commit, COMMIT);
}

static void the_variables_mean_what_they_do_to_huggingface_hub(void **state) {
    const workspace *w = *state;
    scratch *s = w->files;
    server_stop(start_hub(w, ""));
    scratch_write_text(s, "home/token", "stored\n");
    scratch_setenv(s, "HOME", s->path);
    scratch_setenv(s, "PART", "ho");
    scratch_setenv(s, "HF_HOME", "~/${PART}me");
    scratch_setenv(s, "HF_HUB_CACHE", "$PART/$NO_SUCH_VARIABLE/$");
    scratch_setenv(s, "HF_HUB_DOWNLOAD_TIMEOUT", "7");
    scratch_setenv(s, "HF_TOKEN", " ");
    const lehr_hub_settings settings = lehr_read_hub_settings(&s->arena);
    assert_string_equal(settings.cache, "ho/$NO_SUCH_VARIABLE/$");
    assert_string_equal(settings.token, "stored");
    assert_int_equal(settings.download_seconds, 7);
    scratch_setenv(s, "HF_TOKEN", NULL);
    scratch_setenv(s, "HUGGING_FACE_HUB_TOKEN", "older");
    assert_string_equal(lehr_read_hub_settings(&s->arena).token, "older");
    scratch_setenv(s, "HF_HUB_DISABLE_IMPLICIT_TOKEN", "On");
    assert_null(lehr_read_hub_settings(&s->arena).token);
}

static void a_name_that_leads_nowhere_is_explained(void **state) {
    const workspace *w = *state;
    server *hub = start_hub(w, "");
    lehr_find_pretrained(w->context, "owner/tyni");
    assert_pending(w->context, LEHR_ERROR_FILE, "answered 404", "check the name owner/tyni", "HF_TOKEN");
    static const char *const paths[] = {"owner/../tiny",       "owner/tiny@../x", "a/b/c",
                                        "weights.safetensors", "./tiny",          "two words"};
    for (int i = 0; i < LEHR_LENGTH(paths); i++) {
        lehr_find_pretrained(w->context, paths[i]);
        assert_pending(w->context, LEHR_ERROR_FILE, "No such file");
    }
    scratch_setenv(w->files, "HF_HUB_OFFLINE", "TRUE");
    lehr_find_pretrained(w->context, "owner/tiny");
    assert_pending(w->context, LEHR_ERROR_FILE, "HF_HUB_OFFLINE is set");
    assert_null(strstr(server_stop(hub) + 1, "GET"));
    assert_false(scratch_exists(w->files, "home"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(a_model_is_fetched_once_into_hugging_faces_cache),
        workspace_test(what_another_library_has_cached_is_completed),
        workspace_test(the_cache_serves_while_the_hub_is_down),
        workspace_test(a_branch_whose_commit_is_not_cached_is_looked_up_again),
        workspace_test(the_variables_mean_what_they_do_to_huggingface_hub),
        workspace_test(a_name_that_leads_nowhere_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
