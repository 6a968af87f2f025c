/* Carrying a sensitivity across a jump in the rates. If the jump comes later by some time, the
   state keeps its old rate for that much longer. */

#if SENSITIVE && !POLYNOMIAL
/* Switches that are crossed together must be delayed alike, to this share. */
#define ALIKE 1e-6

/* Find for each value the delay of the switches that it feels, within so long a time of the state
   `at`. That is NaN if they disagree, or if there is none. Return whether any is not zero. */
APART int find_delays(Work *w, int l, double time, double for_corners, double for_others) {
    int is_delayed = 0;
    shifts(ALL(time), w->at, w->c, w->scratch, w->found, for_corners, for_others);
    EACH(i, STATES) {
        const double low = LANE(w->found[i], l), high = LANE(w->found[STATES + i], l);
        const double none = for_others > 0 ? NAN : 0;
        w->delays[i] = low > high ? none : high - low <= ALIKE * fabs(high) ? high : NAN;
        is_delayed |= w->delays[i] != 0;
    }
    return is_delayed;
}

FUNCTION void carry(Work *w, int l, real *state, int i, double jump) {
    LANE(state[STATES + i], l) -= jump * w->delays[i];
    if (!(fabs(w->delays[i]) < INFINITY)) fail(w->members + l, UNMEASURED);
}

/* At a kink the rates differ less the nearer the two sides are, and at a jump they do not. */
APART void cross_corner(Work *w, int l, double reach) {
    const Member *m = w->members + l;
    copy_lane(w->at, w->y, l);
    if (!find_delays(w, l, m->origin, 4 * reach, 0)) return;
    EACH(k, 4) {
        probe(w, l, m->origin + m->way * reach * (k % 2 ? 1 : -1) * (k < 2 ? 1 : 16));
        EACH(i, STATES) w->probes[k][i] = LANE(w->found[i], l);
    }
    EACH(i, STATES) {
        const double near = w->probes[1][i] - w->probes[0][i];
        const double far = w->probes[3][i] - w->probes[2][i];
        if (w->delays[i] != 0 && !(fabs(near) <= fabs(far) / 2)) carry(w, l, w->y, i, near);
    }
}

/* The latest attempt is as short as can be, and still has a jump in it. */
APART void cross_switch(Work *w, int l) {
    const Member *m = w->members + l;
    const double time = LANE(time_at(w, 0), l);
    copy_lane(w->at, w->y, l);
    find_delays(w, l, time, 0, 10 * m->step + SAME_TIME * fabs(time));
    EACH(i, STATES) {
        const double jump = LANE(w->k[ENDS][i] - w->k[0][i], l);
        const int matters = fabs(jump) * m->usual > SLIP * tolerance(w, l, i);
        if (matters || w->delays[i] == w->delays[i]) carry(w, l, w->next, i, jump);
    }
    copy_lane(w->at, w->next, l);
    probe(w, l, LANE(time_at(w, 1), l));
    copy_lane(w->k[ENDS], w->found, l);
}
#else
#define cross_corner(w, l, reach)
#define cross_switch(w, l)
#endif
