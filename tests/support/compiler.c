#include "support/compiler.h"

#include <sys/stat.h>

const char *write_counting_compiler(scratch *s, const char *name) {
    const char *count = lehr_format(&s->arena, "case \" $* \" in *' -c '*) ;; *) echo >>'%s/runs' ;; esac", s->path);
    return scratch_write_script(s, name, lehr_format(&s->arena, "%s\nexec cc \"$@\"", count));
}

int compiler_runs(scratch *s) { return count_lines(scratch_read(s, "runs", NULL)); }

int use_empty_cache(void **state) {
    scratch *s = *state = scratch_create();
    scratch_write_text(s, "runs", "");
    assert_int_equal(mkdir(scratch_path(s, "tmp"), 0700), 0);
    scratch_setenv(s, "TMPDIR", scratch_path(s, "tmp"));
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, "cache"));
    scratch_setenv(s, "LEHR_CC", write_counting_compiler(s, "counting-cc"));
    return 0;
}
