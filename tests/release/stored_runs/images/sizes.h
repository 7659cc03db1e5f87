#define PIXELS 9
