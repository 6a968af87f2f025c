/* Finding out now and then why a solve takes short steps, from a few calls near its state. */

/* The attempts before the first look, between two at most, and after one that saw something. */
#define FIRST_LOOK 128
#define RAREST_LOOK 1024
#define NEXT_LOOK 16
/* Rounding holds a step back if this many times its effect exceeds the tolerance. The atol then
   becomes ten times as much again. */
#define NOISE_MARGIN 30
/* A step times the fastest rate is below 1 where accuracy limits DOP853, and 6.1 where stability
   does. Beyond this it is stiff, if so many steps remain that Rosenbrock is worth its cost. */
#define STIFF 2.5
#define WORTH_SWITCHING 500
/* Steps that remain: more than chatter may take, and more than steps that break down may. */
#define ENDLESS 1e5
#define BROKEN 1e7

/* A fixed draw, so that a solve repeats. */
INLINE double uneven(int i) {
    const unsigned draw = (i + 1) * 2654435761u >> 13 & 3;
    return draw == 0 ? -1 : draw == 1 ? -0.7 : draw == 2 ? 0.6 : 0.9;
}

/* Call the model with each value moved by so many times its entry of `moves`. */
APART void probe_beside(Work *w, int l, const double *moves, double times) {
    EACH(i, SIZE) LANE(w->at[i], l) = LANE(w->y[i], l) + times * uneven(i) * moves[i];
    probe(w, l, LANE(time_at(w, 0), l));
}

/* Measure the rounding in the rates by fourth differences, after More and Wild, SIAM J. Sci.
   Comput. 33 (2011), 1292. A switch would pass for noise, but lies on only one side. */
FUNCTION void measure_noise(Work *w, int l) {
    double *const moves = w->probes[0], *const sum = w->probes[1], *const side = w->probes[2];
    EACH(i, SIZE) {
        const double height = fabs(LANE(w->y[i], l));
        moves[i] = 1e-4 * least(w->members[l].step * fabs(LANE(w->k[0][i], l)), height);
        moves[i] += 1e-12 * height;
    }
    EACH(round, 4) {
        EACH(i, SIZE) sum[i] = 0;
        EACH(k, 4) {
            probe_beside(w, l, moves, (k + 1) * (round < 2 ? 1 : -1) * (round % 2 ? 0.77 : 1));
            const double weight = k == 1 ? 6 : k == 3 ? 1 : -4;
            EACH(i, SIZE) sum[i] += weight * (LANE(w->found[i], l) - LANE(w->k[0][i], l));
        }
        EACH(i, SIZE) {
            side[i] = most(round % 2 ? side[i] : 0, fabs(sum[i]) / 8);
            if (round % 2) w->noise[i] = round == 1 ? side[i] : least(w->noise[i], side[i]);
        }
    }
}

/* Raise each default atol that rounding keeps a value from meeting. Return whether any rose. */
FUNCTION int allow_for_noise(Work *w, int l) {
    const Member *m = w->members + l;
    double *const floors = w->probes[0];
    int is_noisy = 0;
    EACH(i, SIZE) floors[i] = m->step * w->noise[i];
#if IMPLICIT
    if (m->is_implicit) { /* such a step forgets the noise in a value that settles much faster */
        EACH(i, SIZE) w->b[i] = ALL(uneven(i) * w->noise[i] / GAMMA);
        back_substitute(w->matrix, w->b);
        EACH(i, SIZE) {
            /* Its steps have no other limit, so only a value that is all noise may lose digits. */
            const double noise = fabs(LANE(w->b[i], l)), peak = LANE(w->peak[i], l);
            const int is_all_noise = LANE(w->start[i], l) == 0 && noise > 1e-6 * peak;
            const double limit = is_all_noise ? INFINITY : w->settings->rtol * peak / NOISE_MARGIN;
            floors[i] = least(limit, noise);
        }
    }
#endif
    EACH(i, SIZE) {
        const double effect = NOISE_MARGIN * floors[i];
        const int holds_back = effect > tolerance(w, l, i) && effect < INFINITY;
        floors[i] = FOLLOWS(w, i) && holds_back ? 10 * effect : 0;
        is_noisy |= floors[i] > 0;
    }
    if (!is_noisy) return 0;
    probe_beside(w, l, floors, 1); /* the values that those drive are no more exact */
    EACH(i, SIZE) {
        const double effect = m->step * fabs(LANE(w->found[i], l) - LANE(w->k[0][i], l));
        const int is_driven = FOLLOWS(w, i) && !m->is_implicit && effect < INFINITY;
        LANE(w->floor[i], l) = most(LANE(w->floor[i], l), most(floors[i], is_driven ? effect : 0));
        LANE(w->atol[i], l) = most(LANE(w->atol[i], l), LANE(w->floor[i], l));
    }
    return 1;
}

/* Tell whether the state lies on a switch, and each step is as short as one across it. */
FUNCTION int chatters(Work *w, int l, double step) {
    double *const moves = w->probes[0], *const jump = w->probes[1], *const slope = w->probes[2];
    EACH(i, SIZE) moves[i] = CHATTER * tolerance(w, l, i);
    EACH(k, 4) {
        probe_beside(w, l, moves, k < 2 ? k - 2 : k - 1);
        EACH(i, SIZE) {
            const double change = k ? fabs(LANE(w->found[i], l) - w->probes[3][i]) : 0;
            if (k == 2) jump[i] = change;
            else slope[i] = (k ? slope[i] : 0) + change;
            w->probes[3][i] = LANE(w->found[i], l);
        }
    }
    EACH(i, STATES) {
        const double share = step * jump[i] / moves[i];
        const int is_switch = jump[i] > 10 * slope[i] + 100 * w->noise[i];
        if (is_switch && share < 1 && share * CHATTER * CHATTER > 1) return 1;
    }
    return 0;
}

/* Tell whether a value that should move does not. If a switch lies one rounding ahead of it, each
   step that gets there fails. */
FUNCTION int is_frozen(Work *w, int l) {
    EACH(i, STATES) {
        const double rate = LANE(w->k[0][i], l), y = LANE(w->y[i], l);
        const int is_frozen = rate != 0 && LANE(w->next[i], l) == y;
        LANE(w->at[i], l) = is_frozen ? y + copysign(4 * EPS * y, w->members[l].way * rate) : y;
    }
    probe(w, l, LANE(time_at(w, 0), l));
    EACH(i, STATES) {
        const double jump = fabs(LANE(w->found[i] - w->k[0][i], l));
        const int matters = SLIP * jump * w->members[l].step > tolerance(w, l, i);
        if (matters && jump > SLIP * w->noise[i]) return 1;
    }
    return 0;
}

#if MAY_SWITCH
/* The last two calls of a step are at the same time, and differ by about the fastest mode (Hairer
   and Wanner, "Solving Ordinary Differential Equations II", IV.2). Plain growth does not count. */
FUNCTION int is_stiff(const Work *w, int l) {
    double moves = 0, changes = 0, growth = 0;
    EACH(i, SIZE) {
        const double unit = LANE(w->atol[i], l) + w->settings->rtol * LANE(w->peak[i], l);
        const double move = LANE(w->next[i] - w->stage[i], l) / unit;
        const double change = LANE(w->h * (w->k[STAGES][i] - w->k[STAGES - 1][i]), l) / unit;
        moves += move * move, changes += change * change, growth += move * change;
    }
    return changes > STIFF * STIFF * moves && growth < 0.9 * sqrt(moves) * sqrt(changes);
}
#endif

/* The latest attempt has been accepted, and not yet taken. */
APART void look(Work *w, int l) {
    Member *m = w->members + l;
    const double attempts = m->attempts - m->last_look, pace = m->gained / attempts;
    const double remaining = (fabs(m->leg->last - m->origin) - m->t) / pace;
    const int is_slowing = attempts >= RAREST_LOOK && pace < 1.5 * m->pace;
    const int is_broken = m->broken > attempts / 10 && remaining > BROKEN;
    const int is_crawling = m->gained < CRAWL * m->t || remaining > HOPELESS || is_broken;
    const int was_stiff = m->was_stiff, was_on_a_switch = m->was_on_a_switch;
    m->was_stiff = m->was_on_a_switch = 0, m->pace = pace;
    m->gained = m->broken = 0, m->last_look = m->attempts;
    m->next_look = m->attempts + least(m->attempts, RAREST_LOOK);
    if (remaining < FIRST_LOOK) return;
#if MAY_SWITCH
    m->was_stiff = !m->is_implicit && remaining > WORTH_SWITCHING && is_stiff(w, l);
#endif
    measure_noise(w, l);
    if (m->step > 1e6 * EPS * m->t && allow_for_noise(w, l)) { /* shorter ones are at a pole */
        m->was_stiff = 0, m->next_look = m->attempts + NEXT_LOOK;
    } else if (!POLYNOMIAL && remaining > ENDLESS && chatters(w, l, pace)) {
        m->was_stiff = 0, m->was_on_a_switch = 1;
        if (was_on_a_switch) fail(m, CHATTERS);
    } else if (m->was_stiff) {
        m->next_look = m->attempts + NEXT_LOOK;
        if (was_stiff) m->is_implicit = IMPLICIT, w->wants_implicit = !IMPLICIT;
    } else if (!POLYNOMIAL && remaining > SLIP * BROKEN && m->budge < pace && is_frozen(w, l)) {
        m->budge = SLIP * pace;
    } else if (is_slowing && is_crawling) {
        fail(m, STUCK);
    }
}
