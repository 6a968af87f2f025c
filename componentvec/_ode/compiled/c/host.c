/* The stepper on the host. A lane that has ended takes the next member. */

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

/* `solver.py` mirrors these. */
enum { DONE, UNFINISHED, WANTS_IMPLICIT };

EXPORTED long long cv_work_size(void) { return sizeof(Work); }

/* Go on with a solve, whose `work` is at first all zeros. It comes back unfinished now and then, so
   that Ctrl-C is heard. A member's legs are at its entry of `offsets`, and it leaves four numbers
   in `ends`. Either may be null. */
EXPORTED int cv_solve(Work *w, const Settings *settings, const double *numbers, double *out,
                      long long count, const long long *offsets, double *ends) {
    w->settings = settings, w->out = out;
    for (int turn = 0, has_ended = 1; turn < TURNS && !w->wants_implicit; turn++) {
        int is_busy = !has_ended;
        for (int l = 0; l < LANES && has_ended; l++) {
            Member *m = w->members + l;
            while (m->todo == IDLE) {
                if (m->leg && ends) {
                    double *end = ends + 4 * m->index;
                    end[0] = m->status, end[1] = m->calls, end[2] = m->row, end[3] = m->culprit;
                }
                m->leg = 0;
                if (w->begun == count) break;
                const long long i = w->begun++;
                begin_member(w, l, i, numbers + i * (SIZE + OWN), offsets ? offsets[i] : 0);
            }
            is_busy |= m->todo != IDLE;
        }
        if (!is_busy) return DONE;
        has_ended = step(w);
    }
    return w->wants_implicit ? WANTS_IMPLICIT : UNFINISHED;
}
