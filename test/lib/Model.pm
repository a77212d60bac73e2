# What a load should do, with no snapshots, marks or batches.
#
# A source row is {a, b, v, n}: (a, b) is its key and n its delta value. A target row is closed once its version has
# ended, it is marked as deleted, or a later row of its log says that the key is deleted.
package Model;
use v5.26;
use warnings;
use experimental 'signatures';
use List::Util qw(any);

# The options: type, mode, deletes, and the flags filter, mapped, ignore_changes, delta_subset, skip and queued.
sub new ($class, %options) {
    return bless { %options, target => [], map { $_ => {} } qw(source changed loaded announced) }, $class;
}

sub key ($row) { return "$row->{a}," . ($row->{b} // '') }

sub put ($self, $row) {
    $self->{source}{ key($row) }  = $row;
    $self->{changed}{ key($row) } = 1;
    push $self->{versions}->@*, $row;
    return;
}

sub remove ($self, $key) {
    delete $self->{source}{$key};
    $self->{changed}{$key} = 1;
    return;
}

sub sees_deletes  ($self) { return scalar $self->{type} =~ /trigger|temporal|xmin/ }
sub keeps_periods ($self) { return $self->{type} eq 'temporal' && $self->{mode} eq 'history' }
sub passes        ($self, $row) { return $row && (!$self->{filter} || $row->{v} % 3 != 0) }

sub is_new ($self, $row) {
    my $value = $row->{n} // 'NULL';

    return 1                             if $self->{type} eq 'full';
    return $self->{changed}{ key($row) } if $self->{type} !~ /distinct|run_id/;
    return 0                             if $self->{loaded}{$value};
    return $self->{announced}{$value}    if $self->{queued};
    return $value ne 'NULL' || $self->{type} eq 'distinct';
}

sub pending ($self) {
    return grep { $self->passes($_) && $self->is_new($_) } values $self->{source}->%*;
}

# A batch counts as loaded whatever the filter says; a distinct value only with a row.
sub advance ($self, @rows) {
    my @values = map { $_->{n} // 'NULL' } $self->{type} eq 'distinct' ? @rows : values $self->{source}->%*;

    @values = keys $self->{announced}->%* if $self->{queued};
    $self->{loaded}{$_} = 1 for @values;
    @$self{qw(changed versions started truncated)} = ({}, [], 1, 0);
    return;
}

# The keys in the target that this run takes for deleted.
sub deleted_keys ($self, $reload) {
    my $always   = $self->{deletes} =~ /delete|mark/;
    my $sees_all = $reload || $self->{type} eq 'full';
    my $compares = $self->{mode} ne 'command' && ($always || $sees_all) && !$self->{delta_subset};

    return if $self->{deletes} eq 'ignore' || ($self->{mode} eq 'append' && !$always);
    return grep {
        my $row = $self->{source}{$_};
        ($self->{delta_subset} ? !$row : !$self->passes($row))
          && ($self->sees_deletes && !$reload ? $self->{changed}{$_} || $self->{truncated} : $compares)
    } map { $_->{key} } $self->{target}->@*;
}

sub entry ($self, $row) {
    my $values = key($row) . ',' . $row->{v} * ($self->{mapped} ? 2 : 1);
    my $text   = $self->{mapped} ? $values : "$values," . ($row->{n} // '');

    return { key => key($row), text => $text, compared => $self->{ignore_changes} ? $values : $text };
}

sub open_entries ($self, $key) {
    return grep { $_->{key} eq $key && !$_->{closed} } $self->{target}->@*;
}

sub drop ($self, $key) {
    $self->{target} = [ grep { $_->{key} ne $key } $self->{target}->@* ];
    return;
}

sub write_periods ($self) {
    $_->{closed} = 1 for map { $self->open_entries($_) } keys $self->{changed}->%*;
    for my $row (grep { $self->passes($_) } $self->{versions}->@*) {
        push $self->{target}->@*, { $self->entry($row)->%*, closed => $row != ($self->{source}{ key($row) } // 0) };
    }
    return;
}

sub write_rows ($self, $reload, @rows) {
    my $mode    = $self->{mode};
    my $closes  = $mode =~ /history|command/ || $self->{deletes} eq 'mark';
    my $tops_up = $reload && $mode eq 'append' && ($self->{deletes} =~ /mark|ignore/ || $self->{delta_subset});

    $self->{target} = []
      if $mode eq 'replace' ? @rows || $reload || $self->{type} eq 'full' : $reload && $mode =~ /append|command/ && !$tops_up;
    for my $key ($mode eq 'replace' ? () : $self->deleted_keys($reload)) {
        $_->{closed} = 1 for $self->open_entries($key);
        $self->drop($key) if !$closes;
    }
    for my $entry (map { $self->entry($_) } @rows) {
        my @open  = $self->open_entries($entry->{key});
        my @known = $tops_up && @open ? $self->{target}->@* : $mode =~ /merge|history/ ? @open : ();

        next if any { $_->{compared} eq $entry->{compared} } @known;
        $self->drop($entry->{key}) if $mode eq 'merge';
        $_->{closed} = 1 for $mode eq 'history' ? @open : ();
        push $self->{target}->@*, $entry;
    }
    return;
}

sub run ($self, $reload) {
    my $skipping = $self->{skip} && !$self->{started} && !$reload;

    # Under replace, a delta of nothing but deletes empties the target, unless they cancel out against inserts.
    $self->{may_be_empty} =
      $self->{mode} eq 'replace' && $self->sees_deletes && ($self->{changed}->%* || $self->{truncated});
    if ($reload && !$self->keeps_periods) {
        $self->{announced}{$_} = 1 for keys $self->{loaded}->%*;
        $self->{changed}{$_}   = 1 for keys $self->{source}->%*;
        $self->{loaded}        = {};
    }

    my @rows = $self->pending;

    $self->{may_be_empty} &&= !@rows;
    if    ($self->keeps_periods) { $self->write_periods }
    elsif (!$skipping)           { $self->write_rows($reload, @rows) }
    $self->advance(@rows);
    return;
}

# A sorted line for each row. Versions are numbered within their key.
sub target ($self) {
    my %number;
    my @lines = map {
        $_->{text} . ($self->{mode} eq 'history' ? ' #' . ++$number{ $_->{key} } : '') . ($_->{closed} ? ' closed' : '')
    } $self->{target}->@*;

    return join "\n", sort @lines;
}

1;
