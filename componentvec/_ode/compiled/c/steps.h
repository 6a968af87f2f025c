/* Choosing each lane's step, and taking it if its error is small enough. */

/* A step is this share of what the last error allows, and changes by at most these factors. */
#define SAFETY 0.9
#define SHRINK 0.1
#define GROW 8
/* A *tick* is the shortest step. One across a jump in the rates may never meet the tolerance, so it
   is forced, and its error is judged at the end. A tick is this share of a recent long step. For
   sensitivities it is long enough to take the state across its own rounding. */
#define TICK (SENSITIVE ? 1e-10 : 1e-14)
#define MOST_FORCED 200
/* A step that crosses a switch on the state is halved, until one ends this share of a step beyond
   it. Otherwise a window could lie between two stages. So that a value which only jitters about a
   switch cannot stall the solve, each other attempt earns the credit for this many. */
#define NARROW 1e-5
#define CREDIT 4

INLINE void aim(Work *w, int l) {
    Member *m = w->members + l;
    const double rest = m->target - m->t;
    double longest = w->settings->max_step;
    if (HAS_SIDES && m->beyond > m->t) {
        const double narrow = most(NARROW * least(m->h, longest), SLIP * EPS * m->t);
        longest = least(longest, most((m->beyond - m->t) / 2, narrow));
    }
    const double h = least(m->h, longest);
    m->lands = rest <= least(1.05 * h, longest);
    m->step = m->lands ? rest : rest < 2 * h ? rest / 2 : h;
    LANE(w->t, l) = m->way * m->t, LANE(w->h, l) = m->way * m->step;
}

APART void force(Work *w, int l, double error_of_states) {
    Member *m = w->members + l;
    if (m->forced_row < 0) m->forced_row = m->row;
    EACH(i, SIZE) LANE(w->slack[i], l) += fabs(LANE(w->e[i], l));
    if (++m->forced > MOST_FORCED) {
        fail(m, STUCK);
    } else if (error_of_states > 1) {
        cross_switch(w, l);
    }
}

INLINE int is_too_far(Work *w, int l, double tick) {
    Member *m = w->members + l;
    m->credit += m->beyond > m->t ? -1 : CREDIT;
    const double narrow = most(1.1 * NARROW * least(m->h, w->settings->max_step), SLIP * tick);
    return LANE(w->crosses, l) != 0 && m->step > narrow && m->credit > 0;
}

/* Return whether the latest attempt stands, and choose the next step. */
INLINE int decide(Work *w, int l, int is_implicit) {
    Member *m = w->members + l;
    const double step = m->step;
    double own = LANE(w->error[0], l), error = own;
    double tick = most(most(16 * EPS * m->t, TICK * m->usual), most(m->budge, LEAST));
#if SENSITIVE
    /* A narrow ramp is a spike in the rate of a sensitivity, on which no stage need land. So the
       states' error counts for each unit of time: a step across the ramp then fails, however short,
       until the ramp is resolved or proves to be a jump. */
    if (!POLYNOMIAL && m->usual > 10 * step) own *= m->usual / (10 * step);
    if (own <= 1) tick = most(tick, 1e-14 * m->boldest); /* a sensitivity may begin as t^1.5 */
    error = own != own ? own : most(own, LANE(w->error[1], l));
#endif
    m->calls += is_implicit ? 8 : STAGES, m->attempts++;
    const double root = sqrt(sqrt(sqrt(error))); /* for order 5, 3/16 stands in for 1/5 */
    double factor = SAFETY / (ORDER == 8 && !is_implicit ? root : root * sqrt(root));
    factor = factor > SHRINK ? least(factor, m->has_retried ? 1 : GROW) : SHRINK;
    m->has_retried = !(error <= 1);
    if (m->calls > w->settings->max_calls) {
        fail(m, OUT_OF_CALLS);
    } else if (HAS_SIDES && error <= 1 && is_too_far(w, l, tick)) {
        m->beyond = m->t + step;
        return 0;
    } else if (error <= 1) {
        m->h = most(step * factor, factor < 1 ? tick : m->h);
        if (step > 1e4 * tick) m->forced = 0, m->budge = 0;
    } else if (step > 1.1 * tick) {
        m->h = most(step * factor, tick), m->broken += !(error < INFINITY);
        return 0;
    } else if (error < INFINITY) {
        m->h = most(m->h, tick);
        force(w, l, own);
    } else {
        fail(m, STUCK);
    }
    if (HAS_SIDES && LANE(w->crosses, l) != 0) m->beyond = 0;
    m->gained += step, m->usual = most(step, 0.97 * m->usual);
    if (m->attempts >= m->next_look && m->todo == STEP) look(w, l);
    return m->todo == STEP;
}

/* Take a step in each lane that uses this method. Return whether a member has ended. */
INLINE int step_lanes(Work *w, int is_implicit) {
    int stands[LANES], is_own[LANES], count = 0, has_ended = 0;
    real taken = ALL(0), is_long = ALL(0);
    EACH(l, LANES) {
        is_own[l] = w->members[l].todo == STEP && w->members[l].is_implicit == is_implicit;
        count += is_own[l];
    }
    if (!count) return 0;
    EACH(l, LANES) if (is_own[l]) aim(w, l);
#if EXPLICIT
    if (!is_implicit) attempt_explicit(w);
#endif
#if IMPLICIT
    if (is_implicit) attempt_implicit(w);
#endif
    EACH(l, LANES) {
        const Member *m = w->members + l;
        LANE(taken, l) = stands[l] = is_own[l] && decide(w, l, is_implicit);
        LANE(is_long, l) = stands[l] && SLIP * m->step > m->usual;
    }
    if (w->settings->follows) EACH(i, STATES) note_descent(w, i, is_long);
    EACH(i, SIZE) {
        const real error = op_absolute(w->e[i]) * w->damping[i >= STATES];
        w->y[i] = CHOOSE(taken != 0, w->next[i], w->y[i]);
        w->k[0][i] = CHOOSE(taken != 0, w->k[ENDS][i], w->k[0][i]);
        w->worst[i] = CHOOSE(taken != 0, larger(w->worst[i], error), w->worst[i]);
        w->peak[i] = larger(w->peak[i], op_absolute(w->y[i]));
    }
    EACH(l, LANES) {
        Member *m = w->members + l;
        if (stands[l]) {
            m->t = m->lands ? m->target : m->t + m->step;
            if (m->lands) m->todo = ARRIVE;
            if (fabs(m->origin - m->leg->first) + m->t >= m->next_mark) {
                if (m->mark) note_troughs(w, l);
                m->next_mark = ++m->mark * SPACING * fabs(m->leg->last - m->leg->first);
            }
        }
        if (is_own[l] && m->todo != STEP) {
            proceed(w, l);
            has_ended |= m->todo == IDLE;
        }
    }
    return has_ended;
}

INLINE int step(Work *w) {
    const int has_ended = EXPLICIT && step_lanes(w, 0);
    return (IMPLICIT && step_lanes(w, 1)) || has_ended;
}
