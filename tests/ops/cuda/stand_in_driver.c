/* Stands in for a driver with one GPU of compute capability MAJOR.MINOR, which can be described and no more.
 */
#include <string.h>

int cuInit(unsigned flags) { return (int)flags; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetName(char* name, int size) { return strncpy(name, "Stand-in", size), 0; }
int cuDeviceGetAttribute(int* value, int attribute) { return *value = attribute == 75 ? MAJOR : MINOR, 0; }
int does_nothing(void) { return 0; }
