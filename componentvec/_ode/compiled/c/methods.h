/* One attempt at a step, in all lanes. It gives the state `next`, its rate, and the errors. */

/* Across a kink or a switch, a method has no order, and its estimate may be far too small.
   So it counts this many times there, and DOP853's second estimate counts by this share. */
#define DISTRUST 30
#define SECOND_OPINION 0.01

/* Find the largest error beside its tolerance, for the states and for the sensitivities. DOP853
   has a second estimate in `b`, of lower order, which tells how much the first one overstates. */
INLINE void weigh(Work *w, int has_second) {
    const real rtol = ALL(w->settings->rtol);
#if SENSITIVE
    /* A sensitivity's atol is rtol times its size. That is the largest one's peak, measured in
       the states' own tolerances, unless an earlier pass has shown it to be far smaller. */
    real largest = ALL(0);
    EACH(i, STATES) {
        const int s = STATES + i;
        w->atol[s] = w->atol[i] + rtol * larger(w->peak[i], op_absolute(w->next[i]));
        largest = larger(largest, larger(w->peak[s], op_absolute(w->next[s])) / w->atol[s]);
    }
    for (int s = STATES; s < SIZE; s++) {
        const real size = smaller(largest * w->atol[s], w->size[s]);
        w->atol[s] = rtol * size + w->floor[s];
    }
#endif
#if HAS_SIDES
    sides(time_at(w, 0), w->y, w->c, w->scratch, w->found);
    sides(time_at(w, 1), w->next, w->c, w->scratch, w->found + 1);
    w->crosses = TRUTH(w->found[0] != w->found[1]);
#endif
    EACH(part, 1 + SENSITIVE) {
        real first = ALL(0), second = ALL(0), zero = ALL(0), damping = ALL(1);
        for (int i = part * STATES; i < (part + 1) * STATES; i++) {
            const real height = larger(op_absolute(w->y[i]), op_absolute(w->next[i]));
            const real weight = 1 / (w->atol[i] + rtol * height);
            first = larger(first, op_absolute(w->e[i]) * weight);
            if (has_second) second = larger(second, op_absolute(w->b[i]) * weight);
            zero += 0 * (w->e[i] + w->next[i]);
        }
        if (has_second) {
            const real ratio = smaller(ALL(1e100), second / (first + LEAST));
            damping = 1 / op_sqrt(1 + 0.01 * ratio * ratio);
        }
        w->damping[part] = damping, w->error[part] = first * damping + zero;
#if HAS_SIDES
        const real across = larger(DISTRUST * first, SECOND_OPINION * second) + zero;
        w->error[part] = CHOOSE(w->crosses != 0, across, w->error[part]);
#endif
    }
}

#if EXPLICIT
/* A pair of Dormand and Prince, from SciPy's tableau. The last row of A gives the new state. See
   Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I", II.5 and II.10. */
INLINE void attempt_explicit(Work *w) {
    const real h = w->h;
    UNROLLED for (int s = 1; s <= STAGES; s++) {
        real *const state = s < STAGES ? w->stage : w->next;
        EACH(i, SIZE) {
            real sum = A[s][0] * w->k[0][i];
            UNROLLED for (int j = 1; j < STAGES; j++) {
                if (A[s][j] != 0) sum += A[s][j] * w->k[j][i];
            }
            state[i] = w->y[i] + h * sum;
        }
        rates(TIMED ? time_at(w, C[s]) : h, state, w->c, w->scratch, w->k[s]);
    }
    EACH(i, SIZE) {
        real first = ALL(0), second = ALL(0);
        UNROLLED for (int j = 1; j <= STAGES; j++) { /* the weights add up to zero */
            if (E[0][j] != 0) first += E[0][j] * (w->k[j][i] - w->k[0][i]);
            if (E[1][j] != 0) second += E[1][j] * (w->k[j][i] - w->k[0][i]);
        }
        w->e[i] = h * first, w->b[i] = h * second;
    }
    weigh(w, ORDER == 8);
}
#endif

#if IMPLICIT
/* A pivot that is this small beside the terms that made it has fewer than four digits left. */
#define LOST_PIVOT 1e-12
#if ENTRIES <= 400
#define SHORT_LOOP UNROLLED
#else
#define SHORT_LOOP
#endif

/* Factor the matrix as L D U, row by row, and return 1 if each pivot is sound. Its entries are the
   diagonal, which is left inverted; then those of L by rows; then those of U, from the last row. */
INLINE real factor(Work *w) {
    real *const a = w->matrix, *const row = w->b, sound = ALL(1);
    EACH(r, UNKNOWNS) {
        const int i = ORDER_OF_ROWS[r];
        real terms = op_absolute(a[i]);
        row[i] = a[i];
        for (int k = LOWER[r]; k < LOWER[r + 1]; k++) row[COLUMN[k]] = a[k];
        for (int k = UPPER[i][0]; k < UPPER[i][1]; k++) row[COLUMN[k]] = a[k];
        for (int k = LOWER[r]; k < LOWER[r + 1]; k++) {
            const int j = COLUMN[k];
            const real entry = row[j];
            a[k] = entry * a[j];
            for (int n = UPPER[j][0]; n < UPPER[j][1]; n++) {
                row[COLUMN[n]] -= entry * a[n];
                if (COLUMN[n] == i) terms += op_absolute(entry * a[n]);
            }
        }
        sound = CHOOSE(op_absolute(row[i]) > LOST_PIVOT * terms, sound, ALL(0));
        a[i] = 1 / row[i];
        for (int k = UPPER[i][0]; k < UPPER[i][1]; k++) a[k] = row[COLUMN[k]] * a[i];
    }
    return sound;
}

APART void back_substitute(const real *__restrict a, real *__restrict b) {
    for (int i = SIZE; i < UNKNOWNS; i++) b[i] = ALL(0);
    SHORT_LOOP for (int k = UNKNOWNS; k < LOWER[UNKNOWNS]; k++) b[ROW[k]] -= a[k] * b[COLUMN[k]];
    SHORT_LOOP EACH(i, UNKNOWNS) b[i] *= a[i];
    SHORT_LOOP for (int k = LOWER[UNKNOWNS]; k < ENTRIES; k++) b[ROW[k]] -= a[k] * b[COLUMN[k]];
}

/* Rodas5P, of Steinebach, BIT Numerical Mathematics 63 (2023), 27. The figures are as
   OrdinaryDiffEq.jl tabulates them. From the seventh stage on, each adds the last to its state. */
#define GAMMA 0.21193756319429014
TABLE double RODAS_TIME[8] = {
    0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1};
TABLE double RODAS_D[8] = {
    GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069};
TABLE double RODAS_A[6][5] = {
    {0},
    {3.0},
    {2.849394379747939, 0.45842242204463923},
    {-6.954028509809101, 2.489845061869568, -10.358996098473584},
    {2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641},
    {-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946}};
TABLE double RODAS_C[8][7] = {
    {0},
    {-14.155112264123755},
    {-17.97296035885952, -2.859693295451294},
    {147.12150275711716, -1.41221402718213, 71.68940251302358},
    {165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306},
    {24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471},
    {30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662},
    {37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627}};

INLINE void attempt_implicit(Work *w) {
    const real h = w->h, inverse = 1 / h;
    EACH(k, ENTRIES) w->matrix[k] = ALL(0);
    entries(time_at(w, 0), w->y, w->c, w->scratch, w->matrix); /* of -J, and then df/dt */
    EACH(i, SIZE) w->matrix[i] += inverse * (1 / GAMMA);
    real sound = factor(w);
    /* A value far below its atol may be about to recover, and so long a step would flatten it. */
    EACH(i, STATES) {
        const real height = op_absolute(w->y[i]);
        const real is_lost = TRUTH((height > 0) & (height < SLIP * w->atol[i]));
        sound -= sound * is_lost * TRUTH(w->matrix[i] * h < 0);
    }
    UNROLLED EACH(s, 8) {
        if (s > 0) {
            EACH(i, SIZE) {
                real sum = s < 6 ? w->y[i] : w->stage[i] + w->k[s][i];
                UNROLLED EACH(j, 5) {
                    if (j < s && s < 6) sum += RODAS_A[s][j] * w->k[1 + j][i];
                }
                w->stage[i] = sum;
            }
            rates(TIMED ? time_at(w, RODAS_TIME[s]) : h, w->stage, w->c, w->scratch, w->b);
        }
        EACH(i, SIZE) {
            real sum = ALL(0);
            UNROLLED EACH(j, 7) {
                if (j < s) sum += RODAS_C[s][j] * w->k[1 + j][i];
            }
            w->b[i] = s ? w->b[i] + inverse * sum : w->k[0][i];
            if (TIMED && s < 5) w->b[i] += RODAS_D[s] * h * w->matrix[ENTRIES + i];
        }
        back_substitute(w->matrix, w->b);
        EACH(i, SIZE) w->k[1 + s][i] = w->b[i];
    }
    EACH(i, SIZE) w->e[i] = w->b[i], w->next[i] = w->stage[i] + w->b[i];
    rates(TIMED ? time_at(w, 1) : h, w->next, w->c, w->scratch, w->k[ENDS]);
    weigh(w, 0);
    w->error[0] = CHOOSE(sound != 0, w->error[0], ALL(INFINITY));
}
#endif
