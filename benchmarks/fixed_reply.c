/* The floor for a load sensor: it answers each request with the same text. */
#include <unistd.h>

int main(void) {
    static const char report[] = "begin\nnode1:units:1\nend\n";
    char request;
    while (read(0, &request, 1) == 1)
        if (write(1, report, sizeof report - 1) < 0) return 1;
    return 0;
}
