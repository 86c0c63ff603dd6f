/* Quantiles of the Beta distribution. */
#include <math.h>

#include <lattice/trust.h>

#define LOG_ROOT_TWO_PI 0.91893853320467274178
/* With both parameters beyond this, the distribution is normal to within the accuracy promised. */
#define NORMAL_FROM 1e11

enum {
    MOST_TERMS = 1000000,
    MOST_STEPS = 100,
};

/* log Gamma(z), less Stirling's formula. Large parameters would cancel in lgamma(), which also
 * writes a global. */
static double stirling_remainder(double z)
{
    double shifted = 0;
    while (z < 15) {
        shifted += (z + 0.5) * (log(z + 1) - log(z)) - 1;
        z += 1;
    }
    double w = 1 / (z * z);
    return shifted +
           (1.0 / 12 - w * (1.0 / 360 - w * (1.0 / 1260 - w * (1.0 / 1680 - w / 1188)))) / z;
}

/* The log of the x whose log odds are t. */
static double log_of_odds(double t)
{
    return t > 0 ? -log1p(exp(-t)) : t - log1p(exp(t));
}

static double off_zero(double value)
{
    return value > -1e-300 && value < 1e-300 ? 1e-300 : value;
}

/* I_x(a, b) over x^a (1 - x)^b / B(a, b): its continued fraction, by Lentz's method. */
static double tail_ratio(double a, double b, double x)
{
    double c = 1, d = 1 / off_zero(1 - (a + b) / (a + 1) * x), value = d;
    for (int m = 1; m < MOST_TERMS; m++) {
        double terms[] = { m / (a + 2 * m - 1) * (b - m) / (a + 2 * m) * x,
                           -(a + m) / (a + 2 * m) * (a + b + m) / (a + 2 * m + 1) * x };
        for (int i = 0; i < 2; i++) {
            d = 1 / off_zero(1 + terms[i] * d);
            c = off_zero(1 + terms[i] / c);
            value *= c * d;
        }
        if (!(c * d < 1 - 1e-15 || c * d > 1 + 1e-15))
            break;
    }
    return value / a;
}

/* The log odds of the quantile. As a function of them the log of the distribution is concave, so
 * Newton's method converges from anywhere. */
static double solve(double a, double b, double tail)
{
    double mode = log(a) - log(b), t = mode;
    double log_peak = (log(a) + log_of_odds(-mode)) / 2 - LOG_ROOT_TWO_PI +
                      stirling_remainder(a + b) - stirling_remainder(a) - stirling_remainder(b);
    for (int i = 0; i < MOST_STEPS; i++) {
        double log_x = log_of_odds(t), log_y = log_of_odds(-t);
        double log_density =
            log_peak + a * (log_x - log_of_odds(mode)) + b * (log_y - log_of_odds(-mode));
        double log_below = t < log(a + 1) - log(b + 1)
                               ? log_density + log(tail_ratio(a, b, exp(log_x)))
                               : log1p(-exp(log_density) * tail_ratio(b, a, exp(log_y)));
        double step = (log(tail) - log_below) * exp(log_below - log_density);
        if (!isfinite(step))
            break;
        t += step;
        /* After the first step they all rise, until rounding takes over. */
        if (i > 0 && step < 1e-13)
            break;
    }
    return t;
}

double lattice_beta_lower_bound(double alpha, double beta, double confidence)
{
    if (!(alpha > 0 && beta > 0 && isfinite(alpha + beta) && confidence > 0 && confidence < 1))
        return NAN;
    if (beta == 1)
        return exp(log1p(-confidence) / alpha);
    double sum = alpha + beta, mean = alpha / sum;
    double deviation = sqrt(mean * (beta / sum) / (sum + 1));
    if (sum > 1e14 && deviation < 1e-12)
        return mean;
    if (alpha > NORMAL_FROM && beta > NORMAL_FROM) {
        double z = (0.5 - lattice_beta_lower_bound(1e8, 1e8, confidence)) * sqrt(8e8 + 4);
        return mean - z * deviation;
    }
    return exp(log_of_odds(confidence >= 0.5 ? solve(alpha, beta, 1 - confidence)
                                             : -solve(beta, alpha, confidence)));
}

void lattice_beta_lower_bounds(const double *alphas, const double *betas, size_t count,
                               double confidence, double *bounds)
{
    for (size_t i = 0; i < count; i++)
        bounds[i] = lattice_beta_lower_bound(alphas[i], betas[i], confidence);
}
