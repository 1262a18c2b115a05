// The stand-in tool's life in a process: its settings, its spool and its end.
#pragma once

#include <string>

// An environment variable, or "".
std::string setting(const char* name);
// Appends one line to the spool, which the first line creates.
void spool(const std::string& line);
// Prints a line in the form of AMD's log. The level is W, E or F.
void log_line(char level, const std::string& text);
