"""The live page. One process analyses, and another serves, so a browser cannot slow the analysis."""
