package main

import (
	"fmt"
	"os"
	"strings"
)

// drawChart draws each single-request row as a share of the empty handler.
func (b *bench) drawChart(all []*series) error {
	if b.chart == "" {
		return nil
	}
	const left, fullWidth, rowHeight = 310, 420, 24
	var bars strings.Builder
	y := 44
	for _, s := range all {
		share, colour := median(ratios(s.rates, s.ceilings)), "#2563eb"
		if strings.HasPrefix(s.name, "batches") {
			continue
		} else if strings.HasPrefix(s.name, "Envoy") {
			colour = "#94a3b8"
		}
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%[2]d">%.2[9]f</text>`+"\n",
			left-10, y+13, s.name, left, y, share*fullWidth, colour, left+share*fullWidth+6, share)
		y += rowHeight
	}
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="13" fill="#0f172a">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="24" text-anchor="end" font-weight="bold">Requests per second, where an empty net/http handler is 1</text>
<path d="M%[2]d 34V%d" stroke="#64748b" stroke-dasharray="4"/>
%s</svg>
`, y+12, left+fullWidth, y, bars.String())
	return os.WriteFile(b.chart, []byte(svg), 0o644)
}
