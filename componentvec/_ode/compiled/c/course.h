/* A member's way through its times. A *leg* leads from one jump to the next, and is solved like a
   problem of its own, in one *pass* or more. A pass lands on each time to report, and starts the
   stepper again at each corner. */

#define FIRST_CREDIT 400 /* see `steps.h` */

INLINE void store(Work *w, long long at, double value) {
    if (w->settings->is_single) ((float *)w->out)[at] = (float)value;
    else ((double *)w->out)[at] = value;
}

INLINE const double *times_of(const Leg *leg) {
    const double *jump = (const double *)(leg + 1);
    EACH(j, (int)leg->jumps) jump += jump[0] < 0 ? 1 + STATES : 2;
    return jump;
}

/* A jump is the number of a recorded function and its time, or -1 and the increments. */
FUNCTION int take_jumps(Work *w, int l) {
    const Leg *leg = w->members[l].leg;
    const double *jump = (const double *)(leg + 1);
    double zero = 0;
    EACH(j, (int)leg->jumps) {
        const int function = (int)*jump++;
        if (function < 0) {
            EACH(i, STATES) LANE(w->y[i], l) += *jump++;
        } else {
            increments(function, ALL(*jump++), w->y, w->c, w->scratch, w->found);
            EACH(i, SIZE) LANE(w->y[i], l) += LANE(w->found[i], l);
        }
    }
    EACH(i, SIZE) zero += 0 * LANE(w->y[i], l);
    return zero == 0;
}

FUNCTION void report(Work *w, int l) {
    Member *m = w->members + l;
    const long long first = (m->index * (long long)w->settings->rows + m->row) * STATES;
    EACH(i, STATES) {
        if (m->passes > 1 && !m->differs) {
            const int is_single = w->settings->is_single != 0;
            if (is_single) compare(w, l, REPORTED + i, ((float *)w->out)[first + i], 1e-7);
            else compare(w, l, REPORTED + i, ((double *)w->out)[first + i], 0);
        }
        store(w, first + i, LANE(w->y[REPORTED + i], l));
    }
    m->row++, m->times++;
}

/* Start the stepper where it stands. Up to the next corner, the model sees only the times that no
   rounding can confuse with either end, so it sees its own side of each switch. */
FUNCTION void restart(Work *w, int l) {
    Member *m = w->members + l;
    const Leg *leg = m->leg;
    double low = leg->low, high = leg->high;
    m->origin = m->time, m->t = 0, m->corner = leg->last, m->usual = m->beyond = 0;
#if HAS_CORNERS
    const double rest = fabs(leg->last - m->origin), far = most(fabs(m->origin), fabs(leg->first));
    double reach = SAME_TIME * (far > 0 ? far : least(rest, 1)), ahead;
    for (;; reach *= 4) { /* the model's own rounding may put this corner a little further on */
        next_corner(ALL(m->origin + m->way * reach), w->y, w->c, w->scratch, w->found, m->way);
        if ((ahead = LANE(w->found[0], l)) > reach || reach > rest) break;
    }
    const double corner = m->origin + m->way * (reach + ahead);
    const double margin = SAME_TIME * most(fabs(corner), far);
    const double middle = least(reach + ahead, rest) / 2;
    const double begin = m->origin + m->way * least(reach, middle);
    const double end = ahead < INFINITY ? corner - m->way * least(margin, middle) : leg->last;
    if (reach + ahead < rest - margin) m->corner = corner;
    low = least(most(least(begin, end), low), leg->high);
    high = most(least(most(begin, end), high), low);
    if (++m->corners > MAX_CORNERS) fail(m, CORNERS);
    cross_corner(w, l, reach);
#endif
    LANE(w->origin, l) = m->origin, LANE(w->t, l) = 0;
    LANE(w->low, l) = low, LANE(w->high, l) = high;
    copy_lane(w->at, w->y, l);
    probe(w, l, m->way > 0 ? low : high);
    copy_lane(w->k[0], w->found, l);
    for (int s = STATES; s < SIZE; s++) { /* it may be infinite for an instant, for a root of 0 */
        if (!(fabs(LANE(w->k[0][s], l)) < INFINITY)) LANE(w->k[0][s], l) = 0;
    }
    EACH(i, STATES) LANE(w->doubt[i], l) = 0; /* what rises from here on may be a new input */
    if (m->h == 0) { /* the first step changes each value by a share of its size */
        m->h = fabs(leg->last - m->origin);
        EACH(i, STATES) {
            const double share = FOLLOWS(w, i) ? w->settings->share : w->settings->rtol;
            const double size = fabs(LANE(w->y[i], l)) + LANE(w->atol[i], l) / share;
            const double step = 0.1 * size / fabs(LANE(w->k[0][i], l));
            if (step < m->h && size > LEAST / share) m->h = most(step, LEAST);
        }
        m->boldest = m->h;
    }
}

INLINE void begin_pass(Work *w, int l) {
    Member *m = w->members + l;
    copy_lane(w->y, w->start, l);
    begin_sizes(w, l);
    m->times = times_of(m->leg), m->row = m->first_row, m->forced_row = -1;
    m->time = m->corner = m->leg->first, m->way = m->leg->last < m->time ? -1 : 1;
    m->status = SOLVED, m->differs = ++m->passes == 1, m->is_implicit = !EXPLICIT;
    m->mark = m->corners = m->forced = m->has_retried = m->was_stiff = m->was_on_a_switch = 0;
    m->h = m->usual = m->attempts = m->last_look = m->gained = m->broken = m->next_mark = 0;
    m->pace = m->budge = 0, m->next_look = FIRST_LOOK, m->credit = FIRST_CREDIT;
}

INLINE void end_pass(Work *w, int l) {
    Member *m = w->members + l;
    m->todo = FINISH;
    if (m->status == OUT_OF_CALLS || m->status == CORNERS) return;
    if (!m->status) note_troughs(w, l);
    EACH(i, STATES) {
        if (!m->differs) compare(w, l, i, LANE(w->before[i], l), 0);
        LANE(w->before[i], l) = LANE(w->y[i], l);
    }
    if (!m->status && !m->differs) m->differs = may_be_noise(w, l);
    if (lower_sizes(w, l)) {
        if (m->passes < MAX_PASSES) m->todo = BEGIN_PASS;
        else m->status = NO_ATOL, m->row = m->first_row;
    } else if (!(m->status = find_fault(w, l)) && !m->leg->is_last) {
        m->leg = (const Leg *)m->times, m->todo = BEGIN_LEG;
    }
}

/* Do what comes between steps, until the member has a step to take or has ended. */
APART void proceed(Work *w, int l) {
    Member *m = w->members + l;
    while (m->todo != STEP && m->todo != IDLE) {
        if (m->todo == BEGIN_LEG) {
            m->first_row = m->row, m->last_row = m->row + (long long)m->leg->times, m->passes = 0;
            m->todo = take_jumps(w, l) ? BEGIN_PASS : (m->status = NOT_FINITE, FINISH);
            copy_lane(w->start, w->y, l);
            guess_sizes(w, l);
        } else if (m->todo == BEGIN_PASS) {
            begin_pass(w, l);
            m->todo = ARRIVE;
        } else if (m->todo == ARRIVE) {
            while (m->row < m->last_row && *m->times == m->time) report(w, l);
            m->todo = m->time == m->leg->last ? END_PASS : STEP;
            if (m->todo == STEP && m->time == m->corner) restart(w, l);
            const int reports = m->row < m->last_row && m->way * *m->times < m->way * m->corner;
            m->time = reports ? *m->times : m->corner, m->target = m->way * (m->time - m->origin);
            if (m->todo == STEP && m->target <= m->t) m->todo = ARRIVE;
        } else if (m->todo == END_PASS) {
            end_pass(w, l);
        } else {
            const long long all = (long long)w->settings->rows * STATES, first = m->index * all;
            for (long long at = m->row * STATES; at < all; at++) store(w, first + at, NAN);
            m->todo = IDLE;
        }
    }
}

/* `numbers` has the start and then the member's own inputs. Its first leg is at `offset`. */
APART void begin_member(Work *w, int l, long long index, const double *numbers, long long offset) {
    Member *m = w->members + l;
    const double *shared = &GIVEN_ATOL(w, 3 * STATES);
#if LANES > 1
    prepare(numbers + SIZE, shared, w->scratch, w->prepared);
    EACH(i, CONSTANTS) LANE(w->c[i], l) = LANE(w->prepared[i], l);
#else
    prepare(numbers + SIZE, shared, w->scratch, w->c);
#endif
    EACH(i, SIZE) LANE(w->y[i], l) = numbers[i];
    m->leg = (const Leg *)(shared + SHARED + offset), m->index = index;
    m->row = 0, m->calls = 0, m->status = SOLVED, m->culprit = 0, m->todo = BEGIN_LEG;
    proceed(w, l);
}
