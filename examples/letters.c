/* Counts the letters in some documents. It is slow on purpose: docs/getting-started.md finds out why. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DOCUMENTS = 2000, LENGTH = 8000 };

static void make_document(char *text) {
    for (size_t i = 0; i < LENGTH; i++)
        text[i] = "The Quick Brown Fox "[rand() % 20];
    text[LENGTH] = '\0';
}

static void to_lowercase(char *text) {
    for (size_t i = 0; i < strlen(text); i++)
        text[i] = (char)tolower(text[i]);
}

static long count_letter(const char *text, char letter) {
    long count = 0;
    for (; *text; text++)
        count += *text == letter;
    return count;
}

int main(void) {
    static char text[LENGTH + 1];
    long count = 0;
    for (int document = 0; document < DOCUMENTS; document++) {
        make_document(text);
        to_lowercase(text);
        count += count_letter(text, 'q');
    }
    printf("The letter q occurs %ld times.\n", count);
    return 0;
}
