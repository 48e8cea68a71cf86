#include "values.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TOO_LONG "has a value that is too long"
#define NOT_A_SPAN "takes hours, minutes and seconds as in 1:30:00, or one number with its unit"
enum { QUANTITY_BYTES = 40, MOST_NAME_LETTERS = 64 };

struct quantity {
    double number;
    char unit[QUANTITY_BYTES];
};

struct unit {
    const char *name;
    double size;
};

static const struct unit WATTS[] = {{"", 1}, {"w", 1}, {"watt", 1}, {"watts", 1}, {"kw", 1e3}, {0}};
static const struct unit MEGAHERTZ[] = {{"", 1}, {"mhz", 1}, {"ghz", 1e3}, {0}};
static const struct unit JOULES[] = {
    {"j", 1}, {"kj", 1e3}, {"mj", 1e6}, {"wh", 3600}, {"kwh", 3.6e6}, {"mwh", 3.6e9}, {0}};
static const struct unit SECONDS[] = {{"ns", 1e-9}, {"us", 1e-6},    {"ms", 1e-3}, {"s", 1},
                                      {"sec", 1},   {"m", 60},       {"min", 60},  {"h", 3600},
                                      {"d", 86400}, {"days", 86400}, {0}};

/* Its length in bytes, or 0. Text that is pasted from a document has the wider ones. */
static size_t space_at(const char *text) {
    static const char *const SPACES[] = {" ", "\t", "\u00a0", "\u2009", "\u202f"};
    for (size_t i = 0; i < sizeof SPACES / sizeof *SPACES; i++)
        if (strncmp(text, SPACES[i], strlen(SPACES[i])) == 0)
            return strlen(SPACES[i]);
    return 0;
}

/* With one plain space between words, and none around them. False if it could not fit. */
static bool tidy(const char *value, char *text, size_t size) {
    size_t length = 0;
    if (strlen(value) >= size)
        return false;
    while (*value) {
        size_t space = space_at(value);
        if (!space)
            text[length++] = *value;
        else if (length && text[length - 1] != ' ')
            text[length++] = ' ';
        value += space ? space : 1;
    }
    text[length && text[length - 1] == ' ' ? length - 1 : length] = '\0';
    return true;
}

/* strtod alone would also take hexadecimal, inf and nan. */
static size_t number_length(const char *text) {
    size_t at = *text == '+' || *text == '-', digits = strspn(text + at, DIGITS);
    at += digits;
    if (text[at] == '.') {
        size_t decimals = strspn(text + at + 1, DIGITS);
        at += 1 + decimals;
        digits += decimals;
    }
    if (text[at] == 'e') {
        size_t lead = text[at + 1] == '+' || text[at + 1] == '-' ? 2 : 1;
        size_t exponent = strspn(text + at + lead, DIGITS);
        at += exponent == 1 || exponent == 2 ? lead + exponent : 0;
    }
    return digits ? at : 0;
}

static const char *split(const char *value, struct quantity *found) {
    char text[QUANTITY_BYTES];
    *found = (struct quantity){0};
    if (!tidy(value, text, sizeof text))
        return TOO_LONG;
    for (char *letter = text; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter = (char)(*letter - 'A' + 'a');
    size_t length = number_length(text);
    strcpy(found->unit, text + length + (text[length] == ' '));
    if (!length)
        return "must start with a number";
    if (found->unit[0] == ',')
        return "needs a point before any decimals, and no commas";
    text[length] = '\0';
    found->number = strtod(text, NULL);
    return found->number < 0 ? "must not be negative" : NULL;
}

static bool is_in(const char *unit, const struct quantity *found) {
    return strcmp(found->unit, unit) == 0;
}

/* Leaves the number in the units' base. */
static bool convert(struct quantity *found, const struct unit *units) {
    for (; units->name; units++) {
        if (is_in(units->name, found)) {
            found->number *= units->size;
            return true;
        }
    }
    return false;
}

static const char *check_range(const char *value, const struct unit *units, const char *wrong_unit,
                               double least, double most, const char *out_of_range) {
    struct quantity found;
    const char *problem = split(value, &found);
    if (problem || !convert(&found, units))
        return problem ? problem : wrong_unit;
    return found.number < least || found.number > most ? out_of_range : NULL;
}

const char *check_policy(const char *value) {
    char name[MOST_VALUE_BYTES + 1];
    size_t letters = 0;
    if (!tidy(value, name, sizeof name))
        return TOO_LONG;
    /* A name may be in any alphabet. Whether there is such a policy, only the node knows. */
    for (const char *at = name; *at; at++) {
        if (!(*at & 0x80) && !strchr(LETTERS CAPITALS DIGITS "_.+-", *at))
            return "takes one name, of letters, digits, '_', '-' and '.'";
        letters += (*at & 0xc0) != 0x80;
    }
    /* With no '=', Slurm takes the next option for the value. */
    if (!letters || strchr(".+-", name[0]))
        return "needs a policy's name";
    return letters > MOST_NAME_LETTERS ? TOO_LONG : NULL;
}

const char *check_slowdown(const char *value) {
    struct quantity found;
    const char *problem = split(value, &found);
    if (is_in("unbounded", &found) && !strpbrk(value, DIGITS))
        return NULL;
    if (problem)
        return problem;
    if (is_in("", &found))
        return found.number != 0 ? "is ambiguous without a percent sign" : NULL;
    return is_in("%", &found) ? NULL : "takes a percentage, or the word unbounded";
}

const char *check_limit(const char *value) {
    struct quantity found;
    const char *problem = split(value, &found);
    if (problem)
        return problem;
    if (is_in("%", &found))
        return found.number > 0 && found.number <= 100 ? NULL : "must be above 0% and at most 100%";
    if (!convert(&found, WATTS))
        return "needs one of the units W, kW or %";
    if (found.number <= 1)
        return "is too low: write watts, or a share with a percent sign";
    return found.number > 10000 ? "is far more than a GPU draws: check the unit" : NULL;
}

const char *check_clock(const char *value) {
    return check_range(value, MEGAHERTZ, "needs one of the units MHz or GHz", 100, 10000,
                       "must be from 100MHz to 10GHz");
}

const char *check_energy(const char *value) {
    return check_range(value, JOULES, "needs one of the units J, kJ, MJ, Wh, kWh or MWh", 1, 1e15,
                       "must be from 1J to 1e15J");
}

static const char *check_duration(const char *value) {
    return check_range(value, SECONDS, "takes one number, with one of the units s, min, h or d", 1,
                       366 * 86400.0, "must be from 1s to 366d");
}

/* Moves past one of `leads` and two digits, if they are there and in range. Else gives -1. */
static int field(const char **at, const char *leads, int least, int most) {
    const char *text = *at;
    if (!*text || !strchr(leads, *text) || strspn(text + 1, DIGITS) < 2)
        return -1;
    int number = (text[1] - '0') * 10 + text[2] - '0';
    if (number < least || number > most)
        return -1;
    *at += 3;
    return number;
}

/* Also as Slurm writes a time limit in full: [D-]H:MM:SS. */
const char *check_runtime(const char *value) {
    if (!strchr(value, ':'))
        return check_duration(value);
    char text[MOST_VALUE_BYTES + 1];
    if (!tidy(value, text, sizeof text))
        return TOO_LONG;
    const char *at = text;
    long hours = 0;
    for (int part = 0; part < 2; part++) {
        size_t digits = strspn(at, DIGITS);
        if (digits < 1 || digits > 4)
            return NOT_A_SPAN;
        hours = 24 * hours + strtol(at, NULL, 10);
        at += digits;
        if (part || *at != '-')
            break;
        at++;
    }
    int minutes = field(&at, ":", 0, 59), seconds = field(&at, ":", 0, 59);
    if (minutes < 0 || seconds < 0 || *at)
        return NOT_A_SPAN;
    long all_s = (hours * 60 + minutes) * 60 + seconds;
    return all_s < 1 || all_s > 366 * 86400L ? "must be from 1s to 366d" : NULL;
}

/* 20YY-MM-DDTHH:MM, and perhaps seconds and a zone. */
static bool is_moment(const char *at) {
    static const int DAYS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int year, month;
    if (*at++ != '2' || (year = field(&at, "0", 0, 99)) < 0 || (month = field(&at, "-", 1, 12)) < 0)
        return false;
    if (field(&at, "-", 1, DAYS[month - 1] + (month == 2 && year % 4 == 0)) < 0 ||
        field(&at, "T ", 0, 23) < 0 || field(&at, ":", 0, 59) < 0)
        return false;
    field(&at, ":", 0, 59);
    if (field(&at, "+-", 0, 23) >= 0)
        return field(&at, ":", 0, 59) >= 0 && !*at;
    return !*at || strcmp(at, "Z") == 0;
}

const char *check_deadline(const char *value) {
    char text[QUANTITY_BYTES];
    if (!strchr(value, ':') && strchr(value, '-') == strrchr(value, '-'))
        return check_duration(value);
    /* Python takes only one plain space between the day and the hour. */
    const char *inside = tidy(value, text, sizeof text) ? strstr(value, text) : NULL;
    return inside && is_moment(text)
               ? NULL
               : "takes a time from the job's start, or a moment such as 2030-01-31T08:00";
}

const char *check_elasticity(const char *value) {
    struct quantity found;
    bool is_good = !split(value, &found) && is_in("", &found) && found.number <= 100 &&
                   found.number == (int)found.number;
    return is_good ? NULL : "takes a whole number from 0 to 100";
}
