/* The default atol, which follows each value's size. A leg is solved with a guess of the sizes, and
   again if a value has stayed far below its guess, or has recovered from a trough. The rules and
   their numbers are those of `sizes.py`, but here each step's own errors can be seen. */

/* A value is taken for zero if it is still faint after this many passes. */
#define FAINT_PASSES 4

/* Prepare `height` for these values. */
APART void find_tops(Work *w, int l, const real *values) {
    if (!w->settings->has_fields) return;
    EACH(i, STATES) w->tops[i] = 0;
    EACH(i, STATES) w->tops[FIELD(w, i)] = most(w->tops[FIELD(w, i)], fabs(LANE(values[i], l)));
}

INLINE double height(const Work *w, int l, const real *values, int i) {
    const double own = fabs(LANE(values[i], l));
    return w->settings->has_fields ? most(own, FIELD_FLOOR * w->tops[FIELD(w, i)]) : own;
}

/* A value at zero takes the largest size in its leaf, or else the least of those. */
FUNCTION void guess_sizes(Work *w, int l) {
    double *const largest = w->probes[0], guess = INFINITY;
    find_tops(w, l, w->y);
    EACH(i, STATES) largest[i] = 0;
    EACH(i, STATES) largest[LEAF(w, i)] = most(largest[LEAF(w, i)], fabs(LANE(w->y[i], l)));
    EACH(i, STATES) guess = largest[i] > 0 ? least(guess, largest[i]) : guess;
    EACH(i, SIZE) {
        double size = i < STATES ? height(w, l, w->y, i) : INFINITY;
        if (size == 0) size = largest[LEAF(w, i)];
        LANE(w->size[i], l) = size > 0 ? size : guess < INFINITY ? guess : 1;
        LANE(w->floor[i], l) = LEAST;
    }
}

FUNCTION void begin_sizes(Work *w, int l) {
    EACH(i, SIZE) {
        LANE(w->peak[i], l) = fabs(LANE(w->y[i], l));
        LANE(w->worst[i], l) = LANE(w->slack[i], l) = 0;
    }
    EACH(i, STATES) {
        const double usual = w->settings->share * LANE(w->size[i], l);
        LANE(w->atol[i], l) = most(FOLLOWS(w, i) ? usual : GIVEN_ATOL(w, i), LANE(w->floor[i], l));
        LANE(w->trough[i], l) = INFINITY, LANE(w->risk[i], l) = 0;
    }
}

/* An error that is made in a trough grows with the value that recovers from it. */
APART void note_troughs(Work *w, int l) {
    find_tops(w, l, w->y);
    EACH(i, STATES) {
        const double now = height(w, l, w->y, i), atol = LANE(w->atol[i], l);
        LANE(w->risk[i], l) = most(LANE(w->risk[i], l), now * (atol / LANE(w->trough[i], l)));
        if (now > 0) LANE(w->trough[i], l) = least(LANE(w->trough[i], l), most(now, atol));
    }
}

/* The same for a trough between those samples, from a step that is `taken` and is not short. */
INLINE void note_descent(Work *w, int i, real taken) {
    const real now = op_absolute(w->next[i]), low = larger(now, w->atol[i]);
    const real both = larger(now, op_absolute(w->y[i]));
    const real is_low = CHOOSE((both < DEEP * w->peak[i]) & (now > 0), taken, ALL(0));
    w->trough[i] = CHOOSE(is_low != 0, smaller(low, w->trough[i]), w->trough[i]);
    w->doubt[i] = larger(is_low * w->atol[i] / low, w->doubt[i]);
    w->risk[i] = larger(taken * now * w->doubt[i], w->risk[i]);
}

/* Two passes may agree by chance if a value grows out of noise, and then levels off. It does grow
   if zero is unstable for it. */
FUNCTION int may_be_noise(Work *w, int l) {
    EACH(i, STATES) {
        if (!(LANE(w->risk[i], l) > LANE(w->peak[i], l) / SLIP)) continue;
        copy_lane(w->at, w->y, l);
        LANE(w->at[i], l) = 0;
        probe(w, l, LANE(time_at(w, 0), l));
        if (LANE(w->found[i], l) != 0) continue;
        LANE(w->at[i], l) = LANE(w->atol[i], l);
        probe(w, l, LANE(time_at(w, 0), l));
        if (w->members[l].way * LANE(w->found[i], l) > 0) return 1;
    }
    return 0;
}

/* Note whether a value is other than it was in the last pass. */
INLINE void compare(Work *w, int l, int i, double before, double rounding) {
    const double allowed = (SLIP * w->settings->rtol + rounding) * LANE(w->peak[i], l);
    w->members[l].differs |= !(fabs(LANE(w->y[i], l) - before) <= allowed + LANE(w->atol[i], l));
}

/* Return whether any size has been lowered by enough to be worth another pass. */
FUNCTION int lower_sizes(Work *w, int l) {
    const Member *m = w->members + l;
    const double rtol = w->settings->rtol;
    int is_lower = 0;
    find_tops(w, l, w->peak);
    EACH(i, SIZE) {
        const double peak = i < STATES ? height(w, l, w->peak, i) : LANE(w->peak[i], l);
        const double error = LANE(w->worst[i], l), atol = LANE(w->atol[i], l);
        double size = INFINITY;
        if (!FOLLOWS(w, i) || peak == 0) continue;
        if (i >= STATES) {
            if (m->passes < FAINT_PASSES && error > 10 * SLIP * rtol * peak) size = peak;
            is_lower |= 10 * size < LANE(w->size[i], l) && 10 * LANE(w->floor[i], l) < error;
        } else {
            /* A value with no control of its error may be what made the pass fail. */
            const int is_wrong = error > rtol * peak || (m->status && m->passes == 1);
            if (m->passes < FAINT_PASSES && atol > rtol * peak && is_wrong) size = peak;
            if (!m->status && m->differs && LANE(w->risk[i], l) > TROUGH * rtol * peak) {
                size = least(size, RESERVE * LANE(w->trough[i], l));
            }
            is_lower |= 10 * most(w->settings->share * size, LANE(w->floor[i], l)) < atol;
        }
        LANE(w->size[i], l) = least(LANE(w->size[i], l), size);
    }
    return is_lower;
}

/* Return what is wrong with a pass that needs no other, if anything is. */
FUNCTION int find_fault(Work *w, int l) {
    Member *m = w->members + l;
    double top = 0;
    EACH(i, SIZE) { /* forced steps may cross a jump in the rates, but not a pole */
        const double peak = i < STATES ? height(w, l, w->peak, i) : LANE(w->peak[i], l);
        if (LANE(w->slack[i], l) > SLIP * (RTOL * peak + LANE(w->atol[i], l))) {
            m->row = m->forced_row;
            return m->status ? m->status : STUCK;
        }
        if (i < STATES) top = most(top, peak);
    }
    if (m->status) return m->status;
    int fault = top > 0 && top < LEAST / RTOL ? TINY : SOLVED;
    int tries = POLYNOMIAL || m->way < 0 ? 0 : 3;
    /* See `poles.py`. */
    for (int i = 0; i < STATES && tries && !fault; i++) {
        const double margin = SLIP * w->settings->rtol * LANE(w->peak[i], l);
        const int has_fallen = LANE(w->start[i], l) > 0 && LANE(w->y[i], l) < -margin;
        if (!(FOLLOWS(w, i) && has_fallen && LANE(w->k[0][i], l) < 0)) continue;
        copy_lane(w->at, w->y, l);
        LANE(w->at[i], l) = 0, tries--, m->culprit = i;
        probe(w, l, LANE(time_at(w, 0), l));
        if (LANE(w->found[i], l) != 0) continue;
        copy_lane(w->at, w->start, l);
        probe(w, l, m->leg->low);
        if (LANE(w->found[i], l) < 0) fault = POLE;
    }
    if (fault) m->row = m->first_row;
    return fault;
}
