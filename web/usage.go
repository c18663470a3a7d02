package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/usagetable"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/usage"
	"github.com/topoplace/topoplace/web/drawing"
)

const usageCSVPath = "/teams/usage.csv"

var usagePeriods = []option{{"7", "7 days"}, {"30", "30 days"}, {"90", "90 days"}, {"365", "365 days"}}

func periodOf(here address) string { return cmp.Or(here.get("days"), "30") }

// usageRequest asks for the days of an address: by namespace, or by creator within the one that it names.
func usageRequest(here address) (*pb.GetUsageRequest, []usage.Day, error) {
	if !slices.ContainsFunc(usagePeriods, func(o option) bool { return o.value == periodOf(here) }) {
		return nil, nil, fleet.Invalid("days", "%q is not 7, 30, 90 or 365", periodOf(here))
	}
	count, _ := strconv.Atoi(periodOf(here)) // Each period is a number.
	today, days := usage.DayOf(time.Now()), make([]usage.Day, count)
	for i := range days {
		days[i] = today - usage.Day(count-1-i)
	}
	request := &pb.GetUsageRequest{Namespace: here.get("namespace"), Since: days[0].String(), Until: today.String(), By: []string{"day", "namespace"}}
	if request.GetNamespace() != "" {
		request.By = append(request.By, "creator")
	}
	return request, days, nil
}

func (d *Dashboard) serveUsageCSV(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	request, _, err := usageRequest(addressOf(r.URL))
	var report *pb.GetUsageResponse
	if err == nil {
		report, err = d.config.API.GetUsage(r.Context(), request)
	}
	if err != nil {
		d.write(w, r, d.problemPage(r, err), began)
		return
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="usage-`+request.GetSince()+"-to-"+request.GetUntil()+`.csv"`)
	_ = usagetable.WriteCSV(w, report.GetUsage(), request.GetBy()) // Only a reader who has left can make it fail.
}

// usageChart is one resource's use by day, as stacked bars.
type usageChart struct {
	unit string
	// tooLong is set where the report would have too many rows. Nothing else is then known.
	tooLong bool
	// totals has the hours of each team or creator, and sum those of all.
	totals map[string]float64
	sum    float64
	series []usageSeries
	days   []usageDay
	// top is the hours at the chart's upper edge.
	top float64
}

// usageSeries is one colour of the chart: one of the largest users, or all the others.
type usageSeries struct {
	name, class string
	hours       float64
}

type usageDay struct {
	usage.Day
	// hours is parallel to the chart's series.
	hours []float64
	sum   float64
}

func (d *Dashboard) usageChart(ctx context.Context, here address, resource string) (usageChart, error) {
	c := usageChart{unit: resourceName(resource) + "-hours", totals: map[string]float64{}}
	if fleet.InBytes(resource) {
		c.unit = "GiB-hours"
	}
	request, days, err := usageRequest(here)
	if err != nil {
		return c, err
	}
	report, err := d.config.API.GetUsage(ctx, request)
	if invalid, ok := errors.AsType[*fleet.FieldError](err); ok && invalid.Field == "by" {
		c.tooLong = true
		return c, nil
	} else if err != nil {
		return c, err
	}
	nameOf := (*pb.Usage).GetNamespace
	if request.GetNamespace() != "" {
		nameOf = (*pb.Usage).GetCreator
	}
	for _, row := range report.GetUsage() {
		c.totals[nameOf(row)] += usagetable.Hours(row, resource)
	}
	seriesOf, dayOf := c.chooseSeries(), map[string]*usageDay{}
	c.days = make([]usageDay, len(days))
	for i, day := range days {
		c.days[i] = usageDay{Day: day, hours: make([]float64, len(c.series))}
		dayOf[day.String()] = &c.days[i]
	}
	for _, row := range report.GetUsage() {
		if hours, day := usagetable.Hours(row, resource), dayOf[row.GetDay()]; hours > 0 {
			day.hours[seriesOf[nameOf(row)]] += hours
			day.sum += hours
			c.top = max(c.top, day.sum)
		}
	}
	c.top = roundedUp(c.top)
	// The days before any use would only squeeze the others.
	const leastDays = 7
	for len(c.days) > leastDays && c.days[0].sum == 0 {
		c.days = c.days[1:]
	}
	return c, nil
}

// chooseSeries gives each of the largest users a colour, and returns the position of every user's series.
func (c *usageChart) chooseSeries() map[string]int {
	seriesOf := map[string]int{}
	for i, name := range slices.SortedFunc(maps.Keys(c.totals), func(a, b string) int { return cmp.Or(cmp.Compare(c.totals[b], c.totals[a]), cmp.Compare(a, b)) }) {
		switch {
		case c.totals[name] == 0:
			continue
		case i < drawing.Colours:
			c.series = append(c.series, usageSeries{name: cmp.Or(name, "Unnamed"), class: "o" + strconv.Itoa(i)})
		case i == drawing.Colours:
			c.series = append(c.series, usageSeries{name: "All others", class: "others"})
		}
		seriesOf[name] = len(c.series) - 1
		c.series[len(c.series)-1].hours += c.totals[name]
		c.sum += c.totals[name]
	}
	return seriesOf
}

// roundedUp returns the next number that an axis can show with its half.
func roundedUp(value float64) float64 {
	value = max(value, 0.2)
	magnitude := math.Pow(10, math.Floor(math.Log10(value)))
	steps := []float64{1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12}
	return magnitude * steps[slices.IndexFunc(steps, func(step float64) bool { return step*magnitude >= value })]
}

// usageBlock is one series' part of a day's bar, in fractions of the chart's height from its upper edge.
type usageBlock struct {
	class     string
	top, size float64
}

func (c usageChart) blocks(day usageDay) (blocks []usageBlock) {
	top := 1.0
	for i, hours := range day.hours {
		if hours > 0 {
			top -= hours / c.top
			blocks = append(blocks, usageBlock{c.series[i].class, top, hours / c.top})
		}
	}
	return blocks
}

func (c usageChart) dayTitle(day usageDay) string {
	lines := []string{day.String() + ": " + hoursText(day.sum) + " " + c.unit}
	for i, hours := range day.hours {
		if hours > 0 {
			lines = append(lines, c.series[i].name+": "+hoursText(hours))
		}
	}
	return strings.Join(lines, "\n")
}

// hoursText does not let a short job read as nothing.
func hoursText(hours float64) string {
	switch {
	case hours >= 10:
		return number(int64(math.Round(hours)))
	case hours > 0 && hours < 0.005:
		return "<0.01"
	}
	return strconv.FormatFloat(math.Round(100*hours)/100, 'f', -1, 64)
}

func dayWords(day usage.Day) string { return day.Start().Format("2 Jan 2006") }
