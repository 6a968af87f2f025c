/* All that a solve holds. It is one block, so that the host can leave a solve and come back to it.

   The model has come before this, with its sizes: STATES values, and as many again if it is
   SENSITIVE, which makes SIZE. */

/* These two mirror what `plan.py` writes. After the settings come three numbers for each state, the
   model's SHARED constants, and the legs. After a leg come its jumps, and then its times. */
typedef struct {
    double rtol, share, max_step, max_calls, rows, is_single, follows, has_fields;
} Settings;
typedef struct { double first, last, low, high, jumps, times, is_last; } Leg;
#define GIVEN_ATOL(w, i) (((const double *)((w)->settings + 1))[i]) /* NaN if it follows the size */
#define LEAF(w, i) ((int)GIVEN_ATOL(w, STATES + (i)))               /* a value that stands for it */
#define FIELD(w, i) ((int)GIVEN_ATOL(w, 2 * STATES + (i)))
#define FOLLOWS(w, i) ((i) >= STATES || GIVEN_ATOL(w, i) != GIVEN_ATOL(w, i))

/* How a member has ended. `outcomes.py` has the messages, in this order. */
enum {
    SOLVED, STUCK, NOT_FINITE, OUT_OF_CALLS, CHATTERS, NO_ATOL, POLE, CORNERS, TINY, UNMEASURED
};
/* What it does next. */
enum { IDLE, BEGIN_LEG, BEGIN_PASS, ARRIVE, STEP, END_PASS, FINISH };

typedef struct {
    const double *times; /* the next to report */
    const Leg *leg;
    long long index, row, first_row, last_row, forced_row;
    int todo, status, culprit, passes, mark, corners, forced;
    int is_implicit, lands, has_retried, differs, was_stiff, was_on_a_switch;
    /* The time is origin + way * t. The origin is the latest restart, so that a fast transient
       after it is resolved however late it comes. `time` is the next stop, and `corner` the next
       restart. */
    double way, origin, t, target, time, corner, next_mark;
    /* The next step as the error would have it, and as it is tried; the first; a recent long one;
       and the least that gets a value across its own rounding. */
    double h, step, boldest, usual, budge;
    /* A value of t that lies beyond a switch, and the attempts left for finding switches. */
    double beyond, credit;
    double calls, attempts, next_look, last_look, gained, pace, broken;
} Member;

#define ENDS (EXPLICIT ? STAGES : 9) /* k[0] and k[ENDS] are the rates at the ends of a step */
#define REPORTED (SIZE - STATES)     /* the first value that goes into the result */

typedef struct {
    const Settings *settings;
    void *out;
    Member members[LANES];
    long long begun;
    int wants_implicit;
    real origin, t, h, low, high, error[2], damping[2], crosses;
    real y[SIZE], next[SIZE], stage[SIZE], e[SIZE], k[ENDS + 1][SIZE], b[UNKNOWNS];
    /* For each value: its atol, and the size and the least that it follows from; its peak; its
       largest error; the errors of forced steps; its lowest trough; its relative error from that;
       and the largest error that has grown from it. */
    real atol[SIZE], size[SIZE], floor[SIZE], peak[SIZE], worst[SIZE], slack[SIZE];
    real trough[STATES], doubt[STATES], risk[STATES], start[SIZE], before[STATES];
    real c[CONSTANTS + 1], scratch[SCRATCH + 1], at[SIZE], found[SIZE + 2];
    double tops[STATES], delays[STATES], noise[SIZE], probes[4][SIZE];
#if IMPLICIT
    real matrix[ENTRIES + TIMED * SIZE];
#endif
#if LANES > 1
    real prepared[CONSTANTS + 1];
#endif
} Work;

#define EPS 2.220446049250313e-16
#define LEAST 1e-290 /* of an atol and of a step. One over it does not overflow. */

INLINE real time_at(const Work *w, double share) {
    return smaller(w->high, larger(w->low, w->origin + (w->t + share * w->h)));
}

INLINE double tolerance(const Work *w, int l, int i) {
    return LANE(w->atol[i], l) + w->settings->rtol * fabs(LANE(w->y[i], l));
}

/* Call the model at `at`, for one lane. The rates are then in `found`. */
APART void probe(Work *w, int l, double time) {
    rates(ALL(time), w->at, w->c, w->scratch, w->found);
    w->members[l].calls++;
}

APART void copy_lane(real *to, const real *from, int l) {
    EACH(i, SIZE) LANE(to[i], l) = LANE(from[i], l);
}

INLINE void fail(Member *m, int status) { m->status = status, m->todo = END_PASS; }
